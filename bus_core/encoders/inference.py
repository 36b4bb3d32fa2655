"""A stored encoder on new scans: one pass through each trunk, then each fold's learned layers."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from bus_core.cache.arrays import Arrays
from bus_core.encoders.class_maps import Slopes, class_maps
from bus_core.encoders.inputs.sheets import ColumnInput
from bus_core.encoders.inputs.steps import Input, preprocess
from bus_core.encoders.networks.base import Features, Network
from bus_core.encoders.networks.cpu import CPU_BATCH
from bus_core.encoders.parts import EncoderSpec, NetworkPart, PluginPart
from bus_core.encoders.pipeline import Output, Pipeline, with_prefix
from bus_core.encoders.readouts.column import Column
from bus_core.errors import BusError
from bus_core.runtime import Device
from bus_core.segmentation.lesion_check import score
from bus_core.segmentation.maps import Box, ellipse, mean_map, resized

GPU_BATCH = 32
_LOCK = threading.Lock()
"""One for all models: PyTorch crashes when two threads use an Apple GPU at once."""

Explainer = Callable[[Tensor], Slopes]
"""The slopes of the folds' heads at embeddings of shape (folds, scans, width)."""


class Prepared(NamedTuple):
    """What the networks take of one scan. It is small, whatever the size of the scan."""

    inputs: dict[Input, Arrays]
    shape: tuple[int, ...]
    box: Box | None
    remarks: tuple[str, ...]
    """A sentence for each value of a column that is unlike those of the training scans."""


@dataclass(frozen=True)
class Encoded:
    scan: Prepared
    embeddings: list[Tensor]
    """Shape (1, width), for each fold."""
    found: Tensor | None
    """Shape (side, side): the mean probability of lesion, from an encoder that finds lesions."""
    lesion_scores: list[float]
    """Whether there is a lesion, from 0 to 1, for each fold that learned from normal scans. Empty if a box is given."""
    scan_token: Tensor | None
    """Shape (width,), for `familiarity`, from an encoder with `@found`."""
    class_map: np.ndarray | None
    """The sum of the folds' class maps, if it was asked for."""

    @cached_property
    def lesion(self) -> np.ndarray | None:
        """A boolean mask of the scan's size, from an encoder that finds lesions. All false if it found none."""
        if self.scan.box:
            return ellipse(self.scan.box, self.scan.shape)
        return None if self.found is None else (resized(self.found[None], self.scan.shape)[0] > 0.5).numpy()


class StoredEncoder:
    """Threads may share it."""

    def __init__(self, spec: EncoderSpec, folder: Path, states: list[dict[str, Tensor]], device: Device) -> None:
        """`folder` is the model's, and `states` has each fold's learned weights: `encoder-N.*` for part N."""
        self.spec, self.device, self.fold_count = spec, device, len(states)
        self.pipelines: list[list[Pipeline]] = []
        """For each part, one for each fold, or one for all folds if the part learns nothing."""
        files = {part.blueprint: part.weights_in(folder) for part in spec.parts}
        with _LOCK:
            networks = {blueprint: blueprint.build(file).to(device.name) for blueprint, file in files.items()}
            for number, part in enumerate(spec.parts):
                self.pipelines.append([])
                for state in states if part.learns else states[:1]:
                    self.pipelines[-1].append(pipeline := Pipeline(part, networks[part.blueprint], device))
                    pipeline.restore(with_prefix(state, f"encoder-{number}."))
        self.is_parallel = device.is_cpu and all(
            own.is_thread_safe or type(own) is Network for own in networks.values()
        )
        """Whether threads encode at the same time. Otherwise they take turns."""
        has_plugin = any(isinstance(part, PluginPart) for part in spec.parts)  # A user's class may mix its scans.
        self.batch_size = 1 if has_plugin else CPU_BATCH if device.is_cpu else GPU_BATCH

    @property
    def checks_lesion(self) -> bool:
        """Whether any fold learned from normal scans, and so gives a lesion score."""
        return any(pipeline.check is not None for folds in self.pipelines for pipeline in folds)

    def prepare(
        self,
        pixels: np.ndarray,
        mask: np.ndarray | None = None,
        box: Box | None = None,
        columns: Mapping[str, str] = {},
    ) -> Prepared:
        """Preprocess grey `pixels` of shape (height, width). The caller has checked that the other arguments fit them.

        `mask` is boolean, and `box` replaces the lesion finder. `columns` has a value for each of `spec.columns`,
        where "" is a gap.
        """
        if self.spec.needs_mask and (mask is None or not mask.any()):
            raise BusError("This model needs the lesion's mask, which is missing or empty. Give one for the scan.")
        if box and not self.spec.finds_lesion:
            raise BusError(
                f"The encoder {self.spec.name} does not look for the lesion, so it cannot use a box. "
                "Leave the box out, or use a model with `@found` or `@lesion`."
            )
        steps = list({step for part in self.spec.parts if not part.columns for step in part.inputs})
        inputs, remarks = dict(zip(steps, preprocess(steps, pixels, mask), strict=True)), []
        for part, folds in zip(self.spec.parts, self.pipelines, strict=True):
            if isinstance(step := part.inputs[0], ColumnInput):
                cell, readouts = columns[step.source], [cast(Column, fold.readout) for fold in folds]
                row = step.read_cell(cell, readouts[0].is_numeric)
                with _LOCK:
                    said = [readout.remark(step.source, cell, row) for readout in readouts]
                inputs[step] = {"input": row}
                if all(said):
                    remarks.append(said[0])
        return Prepared(inputs, pixels.shape, box, tuple(remarks))

    def encode_all(self, scans: Sequence[Prepared], explainer: Explainer | None = None) -> list[Encoded]:
        """A scan's result does not depend on the other scans, beyond rounding. An `explainer` asks for class maps."""
        encoded = []
        for _, alike in groupby(scans, key=lambda scan: scan.box is None):
            waiting = list(alike)
            for start in range(0, len(waiting), self.batch_size):
                with nullcontext() if self.is_parallel else _LOCK, torch.no_grad():
                    encoded += self._encode(waiting[start : start + self.batch_size], explainer)
        return encoded

    def _encode(self, scans: list[Prepared], explainer: Explainer | None) -> list[Encoded]:
        """One batch, in which all scans have a box or none has."""

        @cache  # Parts that share a trunk run it once.
        def extract(network: Network, step: Input) -> Features:
            batch = {name: np.stack([scan.inputs[step][name] for scan in scans]) for name in scans[0].inputs[step]}
            return {name: values.float() for name, values in network.extract(batch, self.device).items()}

        runs: list[list[_Run]] = []
        scores, tokens = torch.zeros(len(scans), 0), None
        for part, folds in zip(self.spec.parts, self.pipelines, strict=True):
            variants = [extract(folds[0].network, step) for step in part.inputs]
            given = _boxes(scans, finder.side) if (finder := folds[0].finder) else None
            runs.append([])
            for fold in folds:
                advanced = list(map(fold.advance, variants))
                runs[-1].append(_Run(fold, advanced if explainer else [], fold.read(advanced, given)))
            if part.checks_lesion and tokens is None:  # A study records the first such part too.
                tokens = runs[-1][0].output.scan_tokens
                checks = [score(fold.check, own.evidence) for fold, _, own in runs[-1] if fold.check is not None]
                scores = torch.stack(checks, 1) if checks and given is None else scores
        parts = [torch.stack([run.output.embeddings.mean(1) for run in own]) for own in runs]
        embeddings = torch.cat([own.expand(self.fold_count, -1, -1) for own in parts], 2)
        masks = [run.output.lesion for own in runs for run in own if run.pipeline.finder]
        found = mean_map(masks) if masks else None
        maps = self._maps(runs, explainer(embeddings).split([own.shape[2] for own in parts])) if explainer else None
        return [
            Encoded(
                scan,
                list(embeddings[:, row, None].clone()),
                None if found is None else found[row],
                scores[row].tolist(),
                None if tokens is None else tokens[row],
                None if maps is None else maps[row],
            )
            for row, scan in enumerate(scans)
        ]

    def _maps(self, runs: list[list["_Run"]], slopes: list[Slopes]) -> np.ndarray:
        maps = [
            class_maps(pipeline, variants, slope.of_head(number) if part.learns else slope, output.lesion)
            for part, folds, slope in zip(self.spec.parts, runs, slopes, strict=True)
            if isinstance(part, NetworkPart)
            for number, (pipeline, variants, output) in enumerate(folds)
        ]
        return torch.cat(maps).sum(0).numpy()


class _Run(NamedTuple):
    """One part in one fold."""

    pipeline: Pipeline
    variants: list[Features]
    output: Output


def _boxes(scans: list[Prepared], side: int) -> Tensor | None:
    """The masks that replace those of the finder."""
    if not (drawn := [torch.from_numpy(ellipse(scan.box, scan.shape)) for scan in scans if scan.box]):
        return None
    masks = torch.cat([resized(mask[None].float(), (side, side)) for mask in drawn])
    return masks / masks.amax((1, 2), keepdim=True)  # So a box smaller than a cell still selects that cell.
