"""A stored encoder on one new scan: one pass through each trunk, then each fold's learned layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from bus_core.encoders.inputs.sheets import ColumnInput
from bus_core.encoders.inputs.steps import Input, preprocess
from bus_core.encoders.networks.base import Features
from bus_core.encoders.parts import Blueprint, EncoderSpec
from bus_core.encoders.pipeline import Pipeline, with_prefix
from bus_core.encoders.readouts.column import Column
from bus_core.errors import BusError
from bus_core.runtime import Device
from bus_core.segmentation.lesion_check import score
from bus_core.segmentation.maps import Box, ellipse, resized


@dataclass(frozen=True)
class Encoded:
    embeddings: list[Tensor]
    """Shape (1, width), for each fold."""
    focus: np.ndarray | None
    """A grid over the whole scan, high where the encoder looked, if it was asked for and the encoder has one."""
    lesion: np.ndarray | None
    """A boolean mask of the scan's size, from an encoder that finds lesions. All false if it found none."""
    remarks: tuple[str, ...]
    """A sentence for each value of a column that is unlike those of the training scans."""
    lesion_scores: list[float]
    """Whether there is a lesion, from 0 to 1, for each fold that learned from normal scans. Empty if a box is given."""
    scan_token: Tensor | None
    """Shape (width,), for `familiarity`, from an encoder with `@found`."""


class StoredEncoder:
    def __init__(self, spec: EncoderSpec, folder: Path, states: list[dict[str, Tensor]], device: Device) -> None:
        """`folder` is the model's, and `states` has each fold's learned weights: `encoder-N.*` for part N."""
        self.spec, self.device, self.fold_count = spec, device, len(states)
        files = {part.blueprint: part.weights_in(folder) for part in spec.parts}
        networks = {blueprint: blueprint.build(file).to(device.name) for blueprint, file in files.items()}
        self.pipelines: list[list[Pipeline]] = []
        """For each part, one for each fold, or one for all folds if the part learns nothing."""
        for number, part in enumerate(spec.parts):
            self.pipelines.append([])
            for state in states if part.learns else states[:1]:
                self.pipelines[-1].append(pipeline := Pipeline(part, networks[part.blueprint], device))
                pipeline.restore(with_prefix(state, f"encoder-{number}."))

    @property
    def checks_lesion(self) -> bool:
        """Whether any fold learned from normal scans, and so gives a lesion score."""
        return any(pipeline.check is not None for folds in self.pipelines for pipeline in folds)

    @torch.inference_mode()
    def encode(
        self,
        pixels: np.ndarray,
        mask: np.ndarray | None = None,
        box: Box | None = None,
        columns: Mapping[str, str] = {},
        explain: bool = False,
    ) -> Encoded:
        """Embed grey `pixels` of shape (height, width). The caller has checked that the other arguments fit them.

        `mask` is boolean, and `box` replaces the lesion finder. `columns` has a value for each of `spec.columns`,
        where "" is a gap. `explain` asks for the focus.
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
        outline = ellipse(box, pixels.shape) if box else None
        features: dict[tuple[Blueprint, Input], Features] = {}
        by_part, masks, scores, token, focus = [], list[Tensor](), list[float](), None, None
        for part, folds in zip(self.spec.parts, self.pipelines, strict=True):
            if isinstance(step := part.inputs[0], ColumnInput):
                cell, readouts = columns[step.source], [cast(Column, fold.readout) for fold in folds]
                inputs[step] = {"input": step.read_cell(cell, readouts[0].is_numeric)}
                if all(said := [readout.remark(step.source, cell, inputs[step]["input"]) for readout in readouts]):
                    remarks.append(said[0])
            for step in part.inputs:  # Parts that share a trunk run it once.
                if (part.blueprint, step) not in features:
                    features[part.blueprint, step] = folds[0].extract(inputs[step])
            variants, finder = [features[part.blueprint, step] for step in part.inputs], folds[0].finder
            given = None
            if finder and outline is not None:
                given = resized(torch.from_numpy(outline)[None].float(), (finder.side, finder.side))
                given /= given.max()  # So a box smaller than a cell still selects that cell.
            outputs = [pipeline.embed(variants, given) for pipeline in folds]
            by_part.append(torch.stack([own.embeddings.mean(1) for own in outputs]).expand(self.fold_count, -1, -1))
            if part.checks_lesion and token is None:  # A study records the first such part too.
                token, pairs = outputs[0].scan_tokens[0], zip(folds, outputs, strict=True)
                scores = [score(fold.check, own.evidence).item() for fold, own in pairs if fold.check is not None]
            if finder:
                masks += [own.lesion for own in outputs]
            elif explain and focus is None and not part.inputs[0].needs_mask:
                focus = _focus(folds, variants[0])
        if masks:
            side = max(found.shape[1] for found in masks)
            mean = torch.cat([resized(found, (side, side)) for found in masks]).mean(0, keepdim=True)
            outline = (resized(mean, pixels.shape)[0] > 0.5).numpy() if outline is None else outline
            focus = mean[0].numpy() if explain else None
        return Encoded(list(torch.cat(by_part, 2)), focus, outline, tuple(remarks), [] if box else scores, token)


def _focus(folds: list[Pipeline], features: Features) -> np.ndarray | None:
    return None
