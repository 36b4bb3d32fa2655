"""A model's folder: its manifest, its weights, and the optional record of its training scans."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import numpy as stored_arrays
from safetensors.torch import load, save
from torch import Tensor

from bus_core.formats.model import MANIFEST, Document, Manifest, upgrade

Arrays = dict[str, np.ndarray]
Tensors = dict[str, Tensor]

SCANS, EMBEDDINGS = "training/scans.json", "training/embeddings.safetensors"
FINGERPRINTS, STUDY_FINGERPRINTS = "training/fingerprints.safetensors", "training/study-fingerprints.safetensors"


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """What a model knows of single training scans."""

    labels: list[dict[str, int]]
    """For each fold, the opaque id and the label of each training scan."""
    embeddings: list[Tensor]
    """For each fold, shape (training scans, width), in the order of `labels`."""
    local_embeddings: Tensor | None = None
    """In an adapted model: shape (folds, local scans, width)."""


@dataclass(frozen=True, eq=False)
class ModelFiles:
    """All that is stored of a model, in the present format. A part that the model lacks is empty."""

    manifest: Manifest
    backbones: Path
    """The folder with the pretrained weights, `backbone-*.safetensors`, which are read only when they are needed."""
    folds: list[Tensors]
    """What each fold learned: `encoder-N.*` for part N of the encoder, and `head.*`."""
    record: TrainingRecord | None
    fingerprints: Arrays
    """The `TrainingFingerprints` of all that the model has learned from."""
    study_fingerprints: Arrays = field(default_factory=dict)
    """In an adapted model: the fingerprints without the local scans."""
    ultrasound: Tensors = field(default_factory=dict)
    """The state of `encoders.familiarity`."""
    probe: Tensors = field(default_factory=dict)
    """In an adapted model: the local probe's `centre` (folds, 1, width) and `weight` (folds * width,)."""
    check: Tensors = field(default_factory=dict)
    """A synthetic picture with its embeddings and scores."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The model in a folder of any released format. Only the files in `training/` may have been deleted."""
        document = json.loads((folder / MANIFEST).read_bytes())
        manifest = Manifest.model_validate(upgrade(document))
        folds = [_tensors(folder / f"fold-{fold.number}.safetensors") for fold in manifest.folds]
        check = _tensors(folder / "check.safetensors") if document["format"] > 1 else {}
        if document["format"] < 3:
            return cls(manifest, folder, folds, check=check, **_from_format_2(folder, document, folds))
        record = None
        if (folder / EMBEDDINGS).exists():
            embeddings = _tensors(folder / EMBEDDINGS)
            by_fold = [embeddings[f"fold-{fold.number}"] for fold in manifest.folds]
            record = TrainingRecord(json.loads((folder / SCANS).read_bytes()), by_fold, embeddings.get("local"))
        fingerprints, of_study = (
            stored_arrays.load_file(folder / name) if (folder / name).exists() else {}
            for name in (FINGERPRINTS, STUDY_FINGERPRINTS)
        )
        ultrasound = _tensors(folder / "ultrasound.safetensors") if manifest.ultrasound_limit is not None else {}
        probe = _tensors(folder / "probe.safetensors") if manifest.adaptation else {}
        return cls(manifest, folder, folds, record, fingerprints, of_study, ultrasound, probe, check)

    def write(self, folder: Path, backbones: bool = True) -> None:
        """Write the model into a new folder. Without `backbones`, it gets its pretrained weights from the hub."""
        (folder / "training").mkdir(parents=True)
        (folder / MANIFEST).write_text(self.manifest.model_dump_json(), encoding="utf-8")
        for file in self.backbones.glob("backbone-*.safetensors") if backbones else ():
            shutil.copyfile(file, folder / file.name)
        tensors = {
            f"fold-{fold.number}.safetensors": own for fold, own in zip(self.manifest.folds, self.folds, strict=True)
        }
        tensors |= {f"{name}.safetensors": getattr(self, name) for name in ("ultrasound", "probe", "check")}
        if record := self.record:
            (folder / SCANS).write_text(json.dumps(record.labels), encoding="utf-8")
            tensors[EMBEDDINGS] = {f"fold-{number}": rows for number, rows in enumerate(record.embeddings, start=1)}
            tensors[EMBEDDINGS] |= {} if record.local_embeddings is None else {"local": record.local_embeddings}
        for name, own in tensors.items():
            if own:
                (folder / name).write_bytes(save(own))
        for name, arrays in {FINGERPRINTS: self.fingerprints, STUDY_FINGERPRINTS: self.study_fingerprints}.items():
            if arrays:
                (folder / name).write_bytes(stored_arrays.save(arrays))


def _from_format_2(folder: Path, document: Document, folds: list[Tensors]) -> Document:
    """Formats 1 and 2 kept the training record among the weights. This takes its embeddings out of `folds`."""
    labels = [dict(zip(fold["scans"], fold["labels"], strict=True)) for fold in document["members"]]
    parts: Document = {"fingerprints": stored_arrays.load_file(folder / "memory.safetensors"), "probe": {}}
    if document.get("adaptation"):
        parts["probe"] = _tensors(folder / "local.safetensors")
        parts["study_fingerprints"] = stored_arrays.load_file(folder / "study-memory.safetensors")
    embeddings = [fold.pop("head.reference") for fold in folds]
    return parts | {"record": TrainingRecord(labels, embeddings, parts["probe"].pop("embeddings", None))}


def _tensors(file: Path) -> Tensors:
    return load(file.read_bytes())
