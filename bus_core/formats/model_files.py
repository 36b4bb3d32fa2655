"""A model's folder: its manifest, its weights, and the optional record of its training scans."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import numpy as stored_arrays
from safetensors.torch import load, save
from torch import Tensor

from bus_core.formats.model import MANIFEST, Document, Manifest, upgrade

Arrays = dict[str, np.ndarray]
Tensors = dict[str, Tensor]

PROBE, CHECK, RECORD = "probe.safetensors", "check.safetensors", "training"
SCANS, EMBEDDINGS = "scans.json", "embeddings.safetensors"
FINGERPRINTS, ADAPTED_FINGERPRINTS = "fingerprints.safetensors", "adapted-fingerprints.safetensors"


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """What a model knows of single training scans and patients. It lies in a subfolder, which may be deleted."""

    labels: list[dict[str, int]]
    """For each fold, the opaque id and the label of each training scan."""
    embeddings: list[Tensor]
    """For each fold, shape (training scans, width), in the order of `labels`."""
    fingerprints: Arrays
    """The arrays of the study's `TrainingFingerprints`."""
    local_embeddings: Tensor | None = None
    """In an adapted model: shape (folds, local scans, width)."""
    adapted_fingerprints: Arrays | None = None
    """In an adapted model: the fingerprints of the study's and the local scans."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        labels, embeddings = json.loads((folder / SCANS).read_bytes()), _tensors(folder / EMBEDDINGS)
        by_fold = [embeddings[f"fold-{number}"] for number in range(1, len(labels) + 1)]
        adapted = stored_arrays.load_file(folder / ADAPTED_FINGERPRINTS) if "local" in embeddings else None
        return cls(labels, by_fold, stored_arrays.load_file(folder / FINGERPRINTS), embeddings.get("local"), adapted)

    def write(self, folder: Path) -> None:
        folder.mkdir()
        embeddings = {f"fold-{number}": rows for number, rows in enumerate(self.embeddings, start=1)}
        if self.local_embeddings is not None and self.adapted_fingerprints:
            embeddings["local"] = self.local_embeddings
            (folder / ADAPTED_FINGERPRINTS).write_bytes(stored_arrays.save(self.adapted_fingerprints))
        (folder / SCANS).write_text(json.dumps(self.labels), encoding="utf-8")
        (folder / EMBEDDINGS).write_bytes(save(embeddings))
        (folder / FINGERPRINTS).write_bytes(stored_arrays.save(self.fingerprints))


@dataclass(frozen=True, eq=False)
class ModelFiles:
    """All that is stored of a model, in the present format."""

    manifest: Manifest
    backbones: Path
    """The folder with the pretrained weights, `backbone-*.safetensors`, which are read only when they are needed."""
    folds: list[Tensors]
    """What each fold learned: `encoder-N.*` for part N of the encoder, and `head.*`."""
    record: TrainingRecord | None
    probe: Tensors | None = None
    """In an adapted model: the local probe's `centre` (folds, 1, width) and `weight` (folds * width,)."""
    check: Tensors | None = None
    """A synthetic picture with its embeddings and scores. Format 1 has none."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The model in a folder of any released format."""
        document = json.loads((folder / MANIFEST).read_bytes())
        manifest = Manifest.model_validate(upgrade(document))
        folds = [_tensors(folder / f"fold-{fold.number}.safetensors") for fold in manifest.folds]
        record: TrainingRecord | None
        if document["format"] < 3:
            record, probe = _from_format_2(folder, document, folds)
        else:
            record = TrainingRecord.read(folder / RECORD) if (folder / RECORD).exists() else None
            probe = _tensors(folder / PROBE) if manifest.adaptation else None
        return cls(manifest, folder, folds, record, probe, _tensors(folder / CHECK) if document["format"] > 1 else None)

    def write(self, folder: Path) -> None:
        """Write the model into a new folder."""
        folder.mkdir()
        (folder / MANIFEST).write_text(self.manifest.model_dump_json(), encoding="utf-8")
        for file in self.backbones.glob("backbone-*.safetensors"):
            shutil.copyfile(file, folder / file.name)
        names = [f"fold-{fold.number}.safetensors" for fold in self.manifest.folds]
        for name, tensors in [*zip(names, self.folds, strict=True), (PROBE, self.probe), (CHECK, self.check)]:
            if tensors:
                (folder / name).write_bytes(save(tensors))
        if self.record:
            self.record.write(folder / RECORD)


def _from_format_2(folder: Path, document: Document, folds: list[Tensors]) -> tuple[TrainingRecord, Tensors | None]:
    """Formats 1 and 2 kept the training record among the weights. This takes its embeddings out of `folds`."""
    labels = [dict(zip(fold["scans"], fold["labels"], strict=True)) for fold in document["members"]]
    embeddings, memory = (
        [fold.pop("head.reference") for fold in folds],
        stored_arrays.load_file(folder / "memory.safetensors"),
    )
    if not document.get("adaptation"):
        return TrainingRecord(labels, embeddings, memory), None
    probe, of_study = (
        _tensors(folder / "local.safetensors"),
        stored_arrays.load_file(folder / "study-memory.safetensors"),
    )
    return TrainingRecord(labels, embeddings, of_study, probe.pop("embeddings"), memory), probe


def _tensors(file: Path) -> Tensors:
    return load(file.read_bytes())
