"""Fits an encoder on one fold, and embeds all scans. Heads, trials and later studies reuse the cached result."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from bus_core.cache.arrays import ArrayCache, Arrays
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import lock
from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.inputs.prepared import prepared
from bus_core.encoders.inputs.steps import OUTLINE
from bus_core.encoders.job import EncoderJob
from bus_core.encoders.networks.cpu import CPU_BATCH, on_all_cores
from bus_core.encoders.parts import Part
from bus_core.encoders.pipeline import Output, Pipeline, with_prefix
from bus_core.encoders.tuning.tuner import FineTuner
from bus_core.heads.training import Epoch
from bus_core.segmentation import lesion_check
from bus_core.segmentation.finder import Finder
from bus_core.segmentation.maps import dice, mean_map
from bus_core.targets import UNLABELLED
from bus_core.utils.folders import READY_FOLDER
from bus_core.utils.machine import return_memory
from bus_core.utils.progress import track

BATCH = 32


@dataclass(frozen=True)
class Embedding:
    values: np.ndarray
    """Shape (scans, width): the mean over the variants, with the parts side by side."""
    widths: list[int]
    """The widths of the sections of `values`."""
    variants: np.ndarray | None
    """Shape (variants, scans, width), if any part has variants. A part with fewer variants repeats its own."""
    learned: list[Arrays]
    """The weights of each part."""
    curve: list[Epoch]
    """The curve of the first part that was fine-tuned."""
    found: np.ndarray | None
    """The finders' mean probability of lesion from 0 to 255, over the whole scan, of shape (scans, side, side)."""
    dice: np.ndarray | None
    """For each test scan, the Dice score of `found`; NaN for a scan without an outline."""
    lesion_scores: pd.DataFrame
    """The fields of `LesionScoreRow` for the validation and test scans, normal ones too. Empty without a check."""
    scan_tokens: np.ndarray | None
    """Shape (scans, width): the mean token of each whole scan, for `familiarity`."""


def embed(job: EncoderJob, bucket: Bucket | None = None) -> Embedding:
    """The embeddings of all of the job's scans, by its encoder as fitted on its fold. Its inputs must be prepared."""
    store, parts, stacks, widths = ArrayCache("embeddings", bucket), [], [], list[int]()
    for part, key in zip(job.encoder.parts, job.embedding_keys, strict=True):
        with lock(key):
            if store.gather([key]):
                progress = store.path(key).with_suffix(".pt")
                arrays = _fit_and_embed(part, job, bucket, progress)
                return_memory()
                store.write(key, arrays)
                progress.unlink(missing_ok=True)
        parts.append(store.read(key))
        stacks.append(parts[-1].pop("embeddings"))
        widths += [stacks[-1].shape[2] // part.sections] * part.sections

    def take_first(name: str) -> np.ndarray | None:
        return next(filter(len, [arrays.pop(name) for arrays in parts if name in arrays]), None)

    curve, scores, tokens = map(take_first, ("curve", "lesion_scores", "scan_tokens"))
    maps = [torch.from_numpy(arrays.pop("found")).float() for arrays in parts if "found" in arrays]
    found = mean_map(maps).round().byte() if maps else None
    turns = np.arange(max(map(len, stacks)))
    return Embedding(
        values=np.hstack([stack.mean(0) for stack in stacks]),
        widths=widths,
        variants=np.concatenate([stack[turns % len(stack)] for stack in stacks], 2) if len(turns) > 1 else None,
        learned=parts,
        curve=[] if curve is None else [Epoch(int(row[0]), *row[1:]) for row in curve.tolist()],
        found=None if found is None else found.numpy(),
        dice=None if found is None else _dice(found[job.fold.test] > 127, job.scans.iloc[job.fold.test], bucket),
        lesion_scores=pd.DataFrame() if scores is None else _score_rows(job, scores),
        scan_tokens=tokens,
    )


def _fit_and_embed(part: Part, job: EncoderJob, bucket: Bucket | None, progress: Path) -> Arrays:
    cache, scans = FeatureCache(part, job.scans, job.device, bucket), job.scans
    cache.fill()
    return_memory()
    network = cache.for_readout  # Loading it may draw random numbers, so that comes before the seed.
    torch.manual_seed(job.seed)
    pipeline = Pipeline(part, network, cache.device)
    masks = None
    if (finder := pipeline.finder) and part.has_ready_finder:
        folds = sorted(READY_FOLDER.glob("fold-*"))
        finder.load_state_dict(with_prefix(load_file(folds[(job.fold.number - 1) % len(folds)]), "encoder-0.finder."))
    elif finder:
        masks = _fit_finder(pipeline, cache, job)
    blind = replace(job, scans=scans.assign(label=scans["label"].mask(scans.index.isin(job.fold.test), UNLABELLED)))
    pipeline.readout.fit(cache, blind)
    curve = FineTuner(pipeline, cache, blind, masks).fit(progress) if part.readout_kind.uses_labels else []
    output = _output(pipeline, cache)
    arrays = {"embeddings": output.embeddings.transpose(0, 1).numpy(), "curve": np.array(curve, dtype=float)}
    if finder:
        arrays |= {"found": (255 * output.lesion).round().byte().numpy(), "scan_tokens": output.scan_tokens.numpy()}
    if part.checks_lesion and len(job.normal) and lesion_check.can_learn(_checked(job).query("split == 'train'")):
        normal = FeatureCache(part, job.normal, job.device, bucket)
        normal.fill()
        evidence = torch.cat([output.evidence, _output(pipeline, normal).evidence])
        pipeline.check, arrays["lesion_scores"] = _fit_check(evidence, _checked(job))
    return arrays | {name: value.cpu().numpy() for name, value in pipeline.learned().items()}


def _fit_finder(pipeline: Pipeline, cache: FeatureCache, job: EncoderJob) -> Tensor:
    """Returns the masks of all scans, with -1 for those that are unknown or must not be learned from."""
    finder, scans = cast(Finder, pipeline.finder), job.scans
    rows = job.fold.train[scans["mask_content"].to_numpy()[job.fold.train] != ""]
    masks = torch.full((len(scans), finder.side, finder.side), -1.0)
    masks[rows] = _given_masks(scans.iloc[rows], finder.side, cache.bucket)
    if pipeline.blocks:  # They are still as pretrained, so the finder starts on the frozen trunk's output.
        cache = FeatureCache(cache.part.trunks[-1], scans, job.device, cache.bucket)
        with torch.random.fork_rng(devices=[]):
            cache.fill()
    finder.fit(
        lambda batch, step: pipeline.patches(cache.read(rows[batch], step % len(cache.stores))),
        masks[rows],
        scans["source"].to_numpy()[rows],
    )
    return masks


def _dice(found: Tensor, scans: pd.DataFrame, bucket: Bucket | None) -> np.ndarray:
    scores = np.full(len(scans), np.nan, np.float32)
    if len(outlined := np.flatnonzero(scans["has_outline"])):
        scores[outlined] = dice(found[outlined], _given_masks(scans.iloc[outlined], found.shape[1], bucket))
    return scores


def _output(pipeline: Pipeline, cache: FeatureCache) -> Output:
    def output(rows: Tensor) -> Output:
        return pipeline.embed([cache.read(rows, variant) for variant in range(len(cache.stores))])

    in_threads = bool(pipeline.blocks) and cache.allows_threads
    batches = torch.arange(len(cache.keys)).split(CPU_BATCH if in_threads else BATCH)
    outputs = track(on_all_cores(output, batches, in_threads), "Embedding", len(batches))
    return Output(*map(torch.cat, zip(*outputs, strict=True)))


def _checked(job: EncoderJob) -> pd.DataFrame:
    """The job's scans, which show a lesion, and then its normal scans. `split` is "" for a scan outside the fold."""
    splits = np.full(len(job.scans), "", object)
    splits[job.fold.train], splits[job.fold.validation], splits[job.fold.test] = "train", "validation", "test"
    scans = pd.concat([job.scans.assign(split=splits, normal=False), job.normal.assign(normal=True)], ignore_index=True)
    return scans[["split", "scan", "source", "group", "clip", "normal"]]


def _fit_check(evidence: Tensor, scans: pd.DataFrame) -> tuple[Tensor, np.ndarray]:
    """The check's weights, and two scores for each scan: by those, and by weights fitted without the scan's source."""
    train, scores = scans[scans["split"] == "train"], np.full((len(scans), 2), np.nan, np.float32)
    weights = lesion_check.fit(evidence[train.index.tolist()], train)
    scores[:, 0] = lesion_check.score(weights, evidence)
    for source, own in scans[scans["split"].isin(["validation", "test"])].groupby("source"):
        if lesion_check.can_learn(rest := train[train["source"] != source]):
            without = lesion_check.fit(evidence[rest.index.tolist()], rest)
            scores[own.index, 1] = lesion_check.score(without, evidence[own.index.tolist()])
    return weights, scores


def _score_rows(job: EncoderJob, scores: np.ndarray) -> pd.DataFrame:
    rows = _checked(job).assign(score=scores[:, 0], left_out_score=scores[:, 1])
    return rows[rows["split"].isin(["validation", "test"])]


def _given_masks(scans: pd.DataFrame, side: int, bucket: Bucket | None) -> Tensor:
    store = prepared(OUTLINE, keys := OUTLINE.keys(scans), bucket)
    masks = (torch.from_numpy(store.read(key)["input"])[None] / 255 for key in keys)
    return torch.cat([adaptive_avg_pool2d(mask, side) for mask in masks])
