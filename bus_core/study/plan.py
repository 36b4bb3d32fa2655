"""From a config to the list of jobs. Every mistake that can be seen before training is refused here."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import product

import numpy as np
import pandas as pd

from bus_core import cautions
from bus_core.cache.files import digest
from bus_core.cache.keys import imported_code_digest
from bus_core.cautions import Caution
from bus_core.config import StudyConfig
from bus_core.data.cohort import Cohort, read_cohort, with_masks
from bus_core.data.splits.folds import Fold, Splits, sides, split_cohort
from bus_core.encoders.inputs.prepared import scan_table
from bus_core.encoders.job import EncoderJob, normal_scans, trunk_device
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.parts import EncoderSpec, Part
from bus_core.errors import BusError, public_errors
from bus_core.evaluation.clinical.inputs import study_tables
from bus_core.heads.spec import HeadSpec, resolve_heads
from bus_core.runtime import Device
from bus_core.study.nodes import CODES, column_codes, scan_codes, with_unlabelled
from bus_core.study.repeats import with_repeats
from bus_core.utils.folders import READY

BEST = "dinov2@found"
"""The encoder of the study `best`. The ready model's takes its place for breast scans with too few masks."""
MIN_MASKS = 30
"""With 3, 10, 30 and 100 masks of BUSI and Breast-Lesions-USG, a finder had a Dice of 0.46, 0.55, 0.67 and 0.69."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job(EncoderJob):
    """One encoder on one fold, with its heads. It may travel to another machine, and holds no patient id.

    If a head of the study has a graph, the scans without a label follow the others in `scans`.
    """

    heads: list[HeadSpec]
    key: str
    """Stands for all that the results depend on, except the heads and what only graphs are given."""
    labelled_keys: list[str]
    """Keys of the labelled scans' embeddings."""
    unlabelled: list[int]
    """The rows of the scans without a label that are on the training side."""
    codes: dict[str, np.ndarray]
    has_seeds: bool
    """Whether the study has several seeds."""

    def codes_for(self, head: HeadSpec) -> dict[str, np.ndarray]:
        return {name: self.codes[name] for name in (*CODES, *head.values["columns"])} if head.chooses_graph else {}

    def data_key(self, head: HeadSpec) -> str:
        """Stands for all that the head is given."""
        if not head.chooses_graph:
            return self.key
        codes = [hashlib.sha256(codes.tobytes()).hexdigest() for codes in self.codes_for(head).values()]
        return digest(self.key, self.embedding_keys, self.unlabelled, codes)

    @property
    def result_keys(self) -> dict[str, str]:
        """For each head's name. Equal keys mean equal results."""
        return {head.name: digest(self.data_key(head), head.key) for head in self.heads}

    def without(self, finished: set[str]) -> "Job":
        """The job with only the heads that have no result yet."""
        keys = self.result_keys
        return replace(self, heads=[head for head in self.heads if keys[head.name] not in finished])

    @property
    def name(self) -> str:
        return f"{self.encoder.name} fold {self.fold.number}" + (f" seed {self.seed}" if self.has_seeds else "")


@dataclass(frozen=True)
class Plan:
    config: StudyConfig
    cohort: Cohort
    nodes: Cohort
    """The cohort with the scans that the jobs embed."""
    protocol: str
    folds: list[Fold]
    """Those of the first seed."""
    jobs: list[Job]
    comparison: str
    """Studies share this key if they share their scans, labels and folds."""
    notes: list[Caution]
    tables: dict[str, pd.DataFrame]
    """Comparators, subgroups and the measurements of what is not tissue."""

    @property
    def device(self) -> str:
        """The device and its precision, in words."""
        device = trunk_device((part for job in self.jobs for part in job.encoder.parts), self.jobs[0].device)
        return device.describe(next((job.fine_tuning for job in self.jobs if job.fine_tuning), None))


def make_plan(config: StudyConfig) -> Plan:
    with public_errors():
        device = Device.choose(config.device).for_study(config.fine_tuning)
        heads = {text: resolve_heads(config, text) for text in config.encoders}
        encoders = {resolve_encoder(text, config): heads[text] for text in config.encoders}
        _check_sweep(config, encoders)
    cohort = read_cohort(config.data, config, inputs=[*config.subgroups, *(c for e in encoders for c in e.columns)])
    if needy := [encoder.name for encoder in encoders if encoder.needs_mask]:
        cohort = with_masks(cohort, needy[0])
    if _needs_ready_finder(cohort, encoders):
        encoders = {resolve_encoder(READY, config) if e.name == BEST else e: own for e, own in encoders.items()}
    with public_errors():
        _check_fine_tuning(config, [part for encoder in encoders for part in encoder.parts])
    if config.shuffle_labels:
        cohort = _shuffled(cohort, config.seeds[0])
    splits = {s: split_cohort(cohort, config.protocol, config.folds, s, config.test_from) for s in config.seeds}
    first = splits[config.seeds[0]]
    cohort, protocol, folds = first.cohort, first.protocol, first.folds
    with public_errors():
        for encoder in encoders:
            _check_training_masks(encoder, cohort, [fold for own in splits.values() for fold in own.folds])
    graph_heads = [head for own in encoders.values() for head in own if head.chooses_graph]
    nodes = with_unlabelled(cohort, bool(needy)) if graph_heads else cohort
    unlabelled = nodes.scans[len(cohort.scans) :]
    inputs = [step for encoder in encoders for step in encoder.inputs]
    labelled = scan_table(cohort, inputs)
    scans = scan_table(nodes, inputs, checked=False) if unlabelled else labelled
    columns = column_codes(cohort, nodes, {name for head in graph_heads for name in head.values["columns"]})

    jobs, recipe = [], device.adapt(config.fine_tuning)
    # The scans, the embeddings and each head have keys of their own.
    keyed_apart = [__name__, "bus_core.encoders.embedding", "bus_core.heads.catalogue"]
    job_code = imported_code_digest(["bus_core.study.job"], leaving_out=keyed_apart)
    for seed, own in splits.items():
        codes = scan_codes(scans, seed) | columns
        for (encoder, its_heads), fold in product(encoders.items(), own.folds):
            alone = EncoderJob(
                encoder, fold, labelled, recipe, seed, device, cohort.facts.target, normal=normal_scans(cohort, fold)
            )
            # A cell of a scan without a label can turn a column of numbers into categories, for all scans.
            keys = (replace(alone, scans=scans) if encoder.columns else alone).embedding_keys
            training = np.flatnonzero(np.array(sides(unlabelled, cohort, fold)) == "train") + len(labelled)
            job = Job(
                **{field.name: getattr(alone, field.name) for field in fields(alone)} | {"scans": scans},
                heads=with_repeats(its_heads, config, seed),
                key=digest(_comparison(own, seed), encoder.name, fold.number, keys, job_code),
                labelled_keys=keys,
                unlabelled=training.tolist(),
                codes=codes,
                has_seeds=len(splits) > 1,
            )
            jobs.append(job)
    notes = [
        *first.notes,
        *_notes(config, cohort, encoders),
        *_graph_notes(graph_heads, jobs[0].codes, len(unlabelled)),
    ]
    comparison, tables = _comparison(first, config.seeds[0]), study_tables(cohort, config, folds)
    return Plan(config, cohort, nodes, protocol, folds, jobs, comparison, notes, tables)


def _comparison(splits: Splits, seed: int) -> str:
    parts = [[rows.tolist() for rows in (fold.train, fold.validation, fold.test)] for fold in splits.folds]
    return digest(splits.cohort.facts.fingerprint, splits.protocol, seed, parts)


def _check_fine_tuning(config: StudyConfig, parts: list[Part]) -> None:
    """Refuse a setting that no encoder would follow. `--frozen` is meant to override them all."""
    recipe = config.fine_tuning
    if config.frozen:
        return
    if (recipe.blocks or recipe.augment) and not any(part.readout_kind.uses_labels for part in parts):
        raise BusError(
            "`fine_tuning` has `blocks` or `augment`, but no encoder of this study is fine-tuned. `@found` is "
            "fine-tuned only with `blocks`, and if the data has masks. Change the encoder, or leave these settings out."
        )
    if recipe.rank and not any(part.adapter_rank for part in parts):
        raise BusError(
            "`rank` needs a plain vision transformer with `blocks` of 2 or more, or with `@found` and `blocks`."
        )


def _check_sweep(config: StudyConfig, encoders: Iterable[EncoderSpec]) -> None:
    for encoder in encoders:
        if config.sweep and encoder.is_fine_tuned:
            raise BusError(
                f"A sweep changes only the labels of the heads, and {encoder.name} would be fine-tuned on all the true "
                "labels. Add --frozen, or choose another encoder."
            )


def _graph_notes(heads: list[HeadSpec], codes: dict[str, np.ndarray], unlabelled: int) -> Iterator[Caution]:
    if unlabelled:
        yield cautions.study.unlabelled_nodes(unlabelled)
    for head, unit in dict.fromkeys((head.name, head.values["graph"]) for head in heads):
        if unit in ("lesion", "patient") and pd.Index(codes[unit]).is_unique:
            yield cautions.study.graph_without_edges(head, unit)


def _needs_ready_finder(cohort: Cohort, encoders: Iterable[EncoderSpec]) -> bool:
    """A study that names the ready encoder too wants to compare the two finders, however few its masks are."""
    is_compared = any(encoder.name == READY for encoder in encoders)
    enough = 1 if is_compared else min(MIN_MASKS, len(cohort.scans) / 2)
    return cohort.facts.is_of_breast and sum(bool(scan.masks) for scan in cohort.scans) < enough


def _check_training_masks(encoder: EncoderSpec, cohort: Cohort, folds: list[Fold]) -> None:
    other = READY if cohort.facts.is_of_breast else "dinov2@frozen"
    if encoder.learns_from_masks:
        for fold in folds:
            if not any(cohort.scans[row].masks for row in fold.train):
                raise BusError(
                    f"{encoder.name} learns from masks, and no training scan of {fold.name} has one. "
                    f"Add data with masks, or choose `--encoder {other}`, which needs none."
                )


def _notes(config: StudyConfig, cohort: Cohort, encoders: Iterable[EncoderSpec]) -> Iterator[Caution]:
    if config.shuffle_labels:
        yield cautions.study.labels_shuffled()
    masks, sources = sum(bool(scan.masks) for scan in cohort.scans), {scan.source for scan in cohort.scans}
    for encoder in encoders:
        if any(part.has_ready_finder for part in encoder.parts):
            yield cautions.study.ready_finder(masks)
        if encoder.learns_from_masks and masks < len(cohort.scans):
            yield cautions.study.few_training_masks(encoder.name, masks, len(cohort.scans))
        if seen := sources & {source for backbone in encoder.backbones for source in backbone.saw}:
            yield cautions.study.pretrained_on_sources(encoder.name, sorted(seen))


def _shuffled(cohort: Cohort, seed: int) -> Cohort:
    """The frames of a clip keep one label."""
    units = {scan.clip or scan.id: scan.label for scan in cohort.scans}
    drawn = dict(zip(units, np.random.default_rng(seed).permutation(list(units.values())).tolist(), strict=True))
    labels = [drawn[scan.clip or scan.id] for scan in cohort.scans]
    scans = [replace(scan, label=label) for scan, label in zip(cohort.scans, labels, strict=True)]
    return replace(
        cohort,
        scans=scans,
        facts=cohort.facts.model_copy(update={"fingerprint": digest(cohort.facts.fingerprint, labels)}),
    )
