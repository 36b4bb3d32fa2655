"""One encoder on one fold, and the cache keys of its stages.

A key covers the code of its own stage and, through the keys that it builds on, the code of all earlier stages.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from bus_core.cache.arrays import ArrayCache
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import digest
from bus_core.cache.keys import code_digest, library_versions
from bus_core.config import FineTuning
from bus_core.data.cohort import Cohort
from bus_core.data.splits.folds import Fold, sides
from bus_core.encoders.inputs.prepared import prepare_inputs, scan_table
from bus_core.encoders.parts import PASS_THROUGH, EncoderSpec, NetworkPart, Part
from bus_core.runtime import CPU, Device
from bus_core.targets import Target

FEATURE_CODE = ("encoders/networks", "encoders/weights", "encoders/feature_cache.py", "runtime.py")
EMBEDDING_CODE = ("encoders/readouts", "encoders/pipeline.py", "encoders/embedding.py", "encoders/parts.py")
TRAINING_CODE = ("segmentation", "heads/training.py", "evaluation/metrics.py", "targets.py")


@dataclass(frozen=True, eq=False)
class EncoderJob:
    """All that a fold's embeddings depend on. It may travel to another machine, and holds no file name of a scan."""

    encoder: EncoderSpec
    fold: Fold
    scans: pd.DataFrame
    """A `scan_table`."""
    recipe: FineTuning
    seed: int
    device: Device
    target: Target
    normal: pd.DataFrame = field(default_factory=pd.DataFrame, kw_only=True)
    """The `normal_scans` of the fold."""

    @property
    def fine_tuning(self) -> FineTuning | None:
        """The recipe, if a part of the encoder is fine-tuned."""
        return self.recipe if self.encoder.is_fine_tuned else None

    def trains_long(self, part: Part) -> bool:
        """Whether its fine-tuning runs more than the final block. It then shows its epochs, and can be resumed."""
        return part.readout_kind.uses_labels and (self.recipe.augment or part.blueprint.tuned > 0)

    @cached_property
    def embedding_keys(self) -> list[str]:
        """One for each part of the encoder."""
        return list(map(self._embedding_key, self.encoder.parts))

    def _embedding_key(self, part: Part) -> str:
        scans, kind = self.scans, part.readout_kind
        inputs = [(step.folder, step.keys(scans)) for step in part.training_inputs]
        key = digest(feature_keys(part, self.device), inputs, kind.readout, kind.finder, code_digest(*EMBEDDING_CODE))
        if not kind.learns:
            return key
        splits = [rows.tolist() for rows in (self.fold.train, self.fold.validation, self.fold.test)]
        taught: list[object] = []
        if kind.uses_labels:
            labels = [scans["label"].to_numpy()[rows].tolist() for rows in splits[:2]]
            taught += [self.recipe.model_dump(), labels, len(self.target), code_digest("encoders/tuning")]
        if kind.finder or not kind.uses_labels:
            taught += [scans["source"].tolist(), scans["has_outline"].tolist()]
        if isinstance(part, NetworkPart) and part.ready_finder:
            taught += [part.ready_finder, self.fold.number]
        if part.checks_lesion and len(self.normal):
            columns = ["content", "source", "group"]
            taught += [scans[columns].to_numpy().tolist(), self.normal[[*columns, "split"]].to_numpy().tolist()]
        return digest(key, splits, taught, self.seed, code_digest(*TRAINING_CODE), library_versions()["torch"])


def normal_scans(cohort: Cohort, fold: Fold) -> pd.DataFrame:
    """A `scan_table` of the normal scans that a fold may use, with the column `split`: train, validation or test."""
    if not cohort.normal:
        return pd.DataFrame()
    table = scan_table(replace(cohort, scans=cohort.normal)).assign(split=sides(cohort.normal, cohort, fold))
    return table[table["split"] != "unused"].reset_index(drop=True)


def prepare_parts(cohort: Cohort, parts: Iterable[Part], bucket: Bucket | None = None) -> None:
    """Put all that the jobs of these parts will read into the cache, for the normal scans too."""
    parts = list(parts)
    prepare_inputs(cohort, [step for part in parts for step in part.training_inputs], bucket)
    if cohort.normal and (steps := [step for part in parts if part.checks_lesion for step in part.inputs]):
        prepare_inputs(replace(cohort, scans=cohort.normal), steps, bucket)


def trunk_device(parts: Iterable[Part], device: Device) -> Device:
    """On a CPU only plain vision transformers run in bfloat16. They keep the sum of their blocks in float32, while
    other networks would round at every layer, and a user's class is not known to bear it."""
    has_transformer = any(part.blueprint.is_plain_transformer for part in parts)
    return CPU if device.is_cpu and not has_transformer else device


def feature_keys(part: Part, device: Device) -> tuple[str, ...]:
    """For each variant, a key of all that the trunk's output depends on besides the scan."""
    versions, device = library_versions(), trunk_device([part], device)
    machine = [] if part.blueprint == PASS_THROUGH else [versions["torch"], versions["timm"], device.describe()]
    return tuple(digest(part.blueprint, machine, code_digest(*FEATURE_CODE), step.folder) for step in part.inputs)


def missing_embeddings(jobs: Iterable[EncoderJob]) -> dict[Part, set[str]]:
    """For each part, the keys of the embeddings that this machine's cache lacks."""
    missing: dict[Part, set[str]] = {}
    for job in jobs:
        for part, key in zip(job.encoder.parts, job.embedding_keys, strict=True):
            if not ArrayCache("embeddings").path(key).exists():
                missing.setdefault(part, set()).add(key)
    return missing


def missing_trunks(jobs: Iterable[EncoderJob]) -> list[Part]:
    """One part for each distinct trunk from which embeddings are still to be made."""
    parts = [trunk for part in missing_embeddings(jobs) for trunk in part.trunks]
    return list({(part.blueprint, *part.inputs): part for part in parts}.values())
