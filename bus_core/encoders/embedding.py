"""Fits an encoder on one fold, and embeds all scans. Heads, trials and later studies reuse the cached result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from bus_core.encoders.inputs.steps import OUTLINE, preprocess
from bus_core.encoders.job import EncoderJob, missing_embeddings
from bus_core.encoders.parts import PASS_THROUGH, Part
from bus_core.encoders.pipeline import Output, Pipeline, with_prefix
from bus_core.heads.training import Epoch
from bus_core.segmentation import lesion_check
from bus_core.segmentation.maps import dice
from bus_core.targets import UNLABELLED
from bus_core.utils.folders import READY_FOLDER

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
    """The first finder's probability of lesion from 0 to 255, over the whole scan, of shape (scans, side, side)."""
    dice: np.ndarray | None
    """For each scan, the Dice score of `found`; NaN for a scan without an outline."""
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
                store.write(key, _fit_and_embed(part, job, bucket))
        parts.append(store.read(key))
        stacks.append(parts[-1].pop("embeddings"))
        widths += [stacks[-1].shape[2] // part.sections] * part.sections

    def take_first(name: str) -> np.ndarray | None:
        return next(filter(len, [arrays.pop(name) for arrays in parts if name in arrays]), None)

    curve, found, overlaps, scores, tokens = map(take_first, ("curve", "found", "dice", "lesion_scores", "scan_tokens"))
    turns = np.arange(max(map(len, stacks)))
    return Embedding(
        values=np.hstack([stack.mean(0) for stack in stacks]),
        widths=widths,
        variants=np.concatenate([stack[turns % len(stack)] for stack in stacks], 2) if len(turns) > 1 else None,
        learned=parts,
        curve=[] if curve is None else [Epoch(int(row[0]), *row[1:]) for row in curve.tolist()],
        found=found,
        dice=overlaps,
        lesion_scores=pd.DataFrame() if scores is None else _score_rows(job, scores),
        scan_tokens=tokens,
    )


def _fit_and_embed(part: Part, job: EncoderJob, bucket: Bucket | None) -> Arrays:
    cache, scans = FeatureCache(part, job.scans, job.device, bucket), job.scans
    cache.fill()
    network = cache.network  # Loading it may draw random numbers, so that comes before the seed.
    torch.manual_seed(job.seed)
    pipeline = Pipeline(part, network, job.device)
    if (finder := pipeline.finder) and part.has_ready_finder:
        folds = sorted(READY_FOLDER.glob("fold-*"))
        finder.load_state_dict(with_prefix(load_file(folds[(job.fold.number - 1) % len(folds)]), "encoder-0.finder."))
    elif finder:
        rows = job.fold.train[scans["mask_content"].to_numpy()[job.fold.train] != ""]
        finder.fit(
            lambda batch, step: pipeline.patches(cache.read(rows[batch], step % len(part.inputs))),
            _given_masks(scans.iloc[rows], finder.side, bucket),
            scans["source"].to_numpy()[rows],
        )
    blind = replace(job, scans=scans.assign(label=scans["label"].mask(scans.index.isin(job.fold.test), UNLABELLED)))
    curve, output = pipeline.readout.fit(cache, blind), _output(pipeline, cache)
    arrays = {"embeddings": output.embeddings.transpose(0, 1).numpy(), "curve": np.array(curve, dtype=float)}
    if finder:
        found, scores = output.lesion, np.full(len(scans), np.nan, np.float32)
        if len(outlined := np.flatnonzero(scans["has_outline"])):
            scores[outlined] = dice(found[outlined] > 0.5, _given_masks(scans.iloc[outlined], finder.side, bucket))
        arrays |= {"found": (255 * found).round().byte().numpy(), "dice": scores}
        arrays["scan_tokens"] = output.scan_tokens.numpy()
    if part.checks_lesion and len(job.normal) and lesion_check.can_learn(_checked(job).query("split == 'train'")):
        normal = FeatureCache(part, job.normal, job.device, bucket)
        normal.fill()
        evidence = torch.cat([output.evidence, _output(pipeline, normal).evidence])
        pipeline.check, arrays["lesion_scores"] = _fit_check(evidence, _checked(job))
    return arrays | {name: value.cpu().numpy() for name, value in pipeline.learned().items()}


def _output(pipeline: Pipeline, cache: FeatureCache) -> Output:
    batches, variants = torch.arange(len(cache.keys)).split(BATCH), range(len(cache.stores))
    outputs = [pipeline.embed([cache.read(rows, variant) for variant in variants]) for rows in batches]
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


def bytes_needed(jobs: Sequence[EncoderJob]) -> int:
    """What the jobs of one study will add to the cache. This loads each network, so faulty weights are refused too."""
    scans, device, trunks, total = jobs[0].scans, jobs[0].device, {}, 0
    pixels = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    for part, keys in missing_embeddings(jobs).items():
        if part.blueprint == PASS_THROUGH:
            continue  # Handcrafted features and columns are small.
        cache = FeatureCache(part, pd.concat([scans, jobs[0].normal]) if part.checks_lesion else scans, device)
        pipeline, examples = Pipeline(part, cache.network, cache.device), preprocess(part.inputs, pixels, pixels > 0)
        variants = list(map(pipeline.extract, examples))
        for example, features, store in zip(examples, variants, cache.stores, strict=True):
            count = sum(not store.path(key).exists() for key in cache.keys)
            # The cache holds nearly all of the features in half precision.
            trunks[store.folder] = count * (example["input"].nbytes + sum(2 * x.numel() for x in features.values()))
        # Twice: the weights are also an artifact, which is staged on this disk and often stays there.
        total += 2 * len(keys) * sum(values.nbytes for values in pipeline.learned().values())
        total += len(keys) * len(scans) * pipeline.embed(variants).embeddings.nbytes
    return total + sum(trunks.values())
