"""From a config to the list of jobs. Every mistake that can be seen before training is refused here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bus_core import cautions
from bus_core.cache.files import digest
from bus_core.cautions import Caution
from bus_core.config import StudyConfig
from bus_core.data.cohort import Cohort, read_cohort, with_masks
from bus_core.data.splits.folds import Fold, split_cohort
from bus_core.encoders.inputs.prepared import scan_table
from bus_core.encoders.job import EncoderJob
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.parts import EncoderSpec
from bus_core.errors import BusError, public_errors
from bus_core.evaluation.clinical.inputs import study_tables
from bus_core.heads.spec import HeadSpec, resolve_heads
from bus_core.runtime import Device
from bus_core.utils.source_code import source_digest


@dataclass(frozen=True, eq=False)
class Job(EncoderJob):
    """One encoder on one fold, with its heads. It may travel to another machine, and holds no patient id."""

    heads: list[HeadSpec]
    key: str
    """Stands for all that the results depend on, except the heads."""

    @property
    def result_keys(self) -> dict[str, str]:
        """For each head's name. Equal keys mean equal results."""
        return {head.name: digest(self.key, head.key) for head in self.heads}

    def without(self, finished: set[str]) -> "Job":
        """The job with only the heads that have no result yet."""
        keys = self.result_keys
        return replace(self, heads=[head for head in self.heads if keys[head.name] not in finished])

    @property
    def name(self) -> str:
        return f"{self.encoder.name} fold {self.fold.number}"


@dataclass(frozen=True)
class Plan:
    config: StudyConfig
    cohort: Cohort
    protocol: str
    folds: list[Fold]
    jobs: list[Job]
    comparison: str
    """Studies share this key if they share their scans, labels and folds."""
    notes: list[Caution]
    tables: dict[str, pd.DataFrame]
    """Comparators, subgroups and the measurements of what is not tissue."""

    @property
    def device(self) -> str:
        """The device and its precision, in words."""
        return self.jobs[0].device.describe(next((job.fine_tuning for job in self.jobs if job.fine_tuning), None))


def make_plan(config: StudyConfig) -> Plan:
    with public_errors():
        device = Device.choose(config.device)
        heads = {text: resolve_heads(config, text) for text in config.encoders}
        encoders = {resolve_encoder(text, config): heads[text] for text in config.encoders}
    cohort = read_cohort(config.data, config)
    if needy := [encoder.name for encoder in encoders if encoder.needs_mask]:
        cohort = with_masks(cohort, needy[0])
    if config.shuffle_labels:
        cohort = _shuffled(cohort, config.seed)
    splits = split_cohort(cohort, config.protocol, config.folds, config.seed, config.test_from)
    cohort, protocol, folds = splits.cohort, splits.protocol, splits.folds
    with public_errors():
        for encoder in encoders:
            _check_training_masks(encoder, cohort, folds)

    scans = scan_table(cohort, [step for encoder in encoders for step in encoder.inputs])
    parts = [[rows.tolist() for rows in (fold.train, fold.validation, fold.test)] for fold in folds]
    comparison = digest(cohort.facts.fingerprint, protocol, config.seed, parts)
    jobs, recipe = [], device.adapt(config.fine_tuning)
    # The scans, the embeddings and each head have keys of their own.
    keyed_apart = [__name__, "bus_core.encoders.embedding", "bus_core.heads.catalogue"]
    job_code, _ = source_digest(["bus_core.study.job"], leaving_out=keyed_apart)
    for encoder, its_heads in encoders.items():
        for fold in folds:
            setting = encoder, fold, scans, recipe, config.seed, device, cohort.facts.target
            keys = EncoderJob(*setting).embedding_keys
            key = digest(comparison, encoder.name, fold.number, keys, job_code)
            jobs.append(Job(*setting, its_heads, key))
    notes = [*splits.notes, *_notes(config, cohort, encoders)]
    return Plan(config, cohort, protocol, folds, jobs, comparison, notes, study_tables(cohort, config))


def _check_training_masks(encoder: EncoderSpec, cohort: Cohort, folds: list[Fold]) -> None:
    if encoder.finds_lesion:
        for fold in folds:
            if not any(cohort.scans[row].masks for row in fold.train):
                raise BusError(
                    f"{encoder.name} learns from masks, and no training scan of {fold.name} has one. "
                    "Add data with masks, or choose an encoder without `@found` or `@lesion`."
                )


def _notes(config: StudyConfig, cohort: Cohort, encoders: Iterable[EncoderSpec]) -> Iterator[Caution]:
    if config.shuffle_labels:
        yield cautions.study.labels_shuffled()
    masks, sources = sum(bool(scan.masks) for scan in cohort.scans), {scan.source for scan in cohort.scans}
    for encoder in encoders:
        if encoder.finds_lesion and masks < len(cohort.scans):
            yield cautions.study.few_training_masks(encoder.name, masks, len(cohort.scans))
        if seen := sources & {source for backbone in encoder.backbones for source in backbone.saw}:
            yield cautions.study.pretrained_on_sources(encoder.name, sorted(seen))


def _shuffled(cohort: Cohort, seed: int) -> Cohort:
    labels = np.random.default_rng(seed).permutation([scan.label for scan in cohort.scans]).tolist()
    scans = [replace(scan, label=label) for scan, label in zip(cohort.scans, labels, strict=True)]
    return replace(
        cohort,
        scans=scans,
        facts=cohort.facts.model_copy(update={"fingerprint": digest(cohort.facts.fingerprint, labels)}),
    )
