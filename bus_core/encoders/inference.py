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
from bus_core.segmentation.maps import Box, ellipse, resized, to_scan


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
        by_part, masks, focus = [], list[Tensor](), None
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
            embeddings, found = zip(*(pipeline.embed(variants, given) for pipeline in folds), strict=True)
            by_part.append(torch.stack(embeddings).mean(1).expand(self.fold_count, -1, -1))
            if finder:
                masks += found
            elif explain and focus is None and not part.inputs[0].needs_mask:
                focus = _focus(folds, variants[0])
        if masks:
            side = max(found.shape[1] for found in masks)
            mean = torch.cat([resized(found, (side, side)) for found in masks]).mean(0, keepdim=True)
            outline = (resized(mean, pixels.shape)[0] > 0.5).numpy() if outline is None else outline
            focus = mean[0].numpy() if explain else None
        return Encoded(list(torch.cat(by_part, 2)), focus, outline, tuple(remarks))


def _focus(folds: list[Pipeline], features: Features) -> np.ndarray | None:
    if not (grids := [grid for fold in folds if (grid := fold.readout.body.focus(features)) is not None]):
        return None
    mean = torch.stack(grids).mean(0)
    return to_scan(mean, features["frame"], mean.shape[1])[0].cpu().numpy()
