"""Reads files of weights into timm models: strictly, and without running pickled code."""

import io
import re
import sys
from collections import Counter
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import resample_abs_pos_embed
from timm.models import VisionTransformer
from torch import Tensor, nn

from bus_core.encoders.inputs.pictures import SIZE
from bus_core.encoders.weights.states import State, from_transformers, read_state
from bus_core.errors import BusError

_PREFERRED = ("target_encoder", "encoder", "teacher", "model", "state_dict", "model_state_dict")
"""Where a file holds several copies of an architecture, the first of these in a name decides."""
_PRETRAINING_ONLY = re.compile(
    r"mask_token|decoder[._]|pooler\.|classifier\.|head\.(mlp|last_layer)|(criterion|loss\w*)\."
)


def pretrained_model(architecture: str, file: Path) -> Any:
    """The architecture without its classifier, in eval mode, with every weight taken from `file`."""
    model = empty_model(architecture)
    candidates = _candidates(read_state(file), model)
    fitting = {prefix: state for prefix, state in candidates.items() if not _faults(state, model)}
    if not fitting:
        faults = min((_faults(state, model) for state in candidates.values()), key=lambda f: sum(map(len, f.values())))
        listed = ", ".join(f"{len(names)} {fault} (such as {names[0]})" for fault, names in faults.items())
        raise BusError(
            f"{file.name} does not hold the weights of {architecture}: {listed}. "
            "Name the right architecture, as in `timm:NAME=FILE`."
        )
    state = _chosen(fitting, file)
    as_float = {name: value.float() if value.is_floating_point() else value for name, value in state.items()}
    if isinstance(model, VisionTransformer) and "pos_embed" in as_float:
        # Every size starts from these, so that positions are resampled only once.
        model.register_buffer("trained_positions", as_float["pos_embed"], persistent=False)
    model.load_state_dict(_at_our_size(as_float, model), assign=True)
    return model.eval().requires_grad_(False)


def positions_for(model: Any, positions: Tensor, side: int) -> Tensor:
    """A ViT's position embeddings, resampled to a grid of `side` x `side` patches."""
    prefix = 0 if model.no_embed_class else model.num_prefix_tokens
    if not ((positions.shape[1] - prefix) ** 0.5).is_integer():
        return positions
    return resample_abs_pos_embed(positions, [side, side], None, prefix, antialias=False)


def fits(architecture: str, state: State) -> bool:
    """Whether the tensors of `read_state` hold all weights of an architecture."""
    model = empty_model(architecture)
    return any(not _faults(candidate, model) for candidate in _candidates(state, model).values())


def empty_model(architecture: str) -> Any:
    with torch.device("meta"):
        model = timm.create_model(architecture, num_classes=0)
        if isinstance(model, VisionTransformer):
            return timm.create_model(architecture, num_classes=0, img_size=SIZE)
    # Other architectures may compute buffers that no checkpoint holds.
    return timm.create_model(architecture, num_classes=0)


def _candidates(state: State, model: Any) -> dict[str, State]:
    """Training code wraps a model in others of any name. So each prefix with enough tensors is tried as the model."""
    sizes = Counter(name[: dot.end()] for name in state for dot in re.finditer(r"\.", name))
    enough = len(list(model.parameters())) / 2
    prefixes = ["", *(prefix for prefix, size in sizes.items() if size >= enough)]
    return {
        prefix: _fitted({name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}, model)
        for prefix in prefixes
    }


def _chosen(fitting: dict[str, State], file: Path) -> State:
    ranks = {prefix: [name in prefix.split(".") for name in _PREFERRED] for prefix in fitting}
    first, *others = (prefix for prefix, rank in ranks.items() if rank == max(ranks.values()))
    for other in others:
        if not all(torch.equal(value, fitting[other][name]) for name, value in fitting[first].items()):
            raise BusError(
                f"{file.name} holds two sets of weights that fit, `{first[:-1]}` and `{other[:-1]}`. "
                "Save the state_dict() of the one that you want."
            )
    return fitting[first]


def _fitted(state: State, model: Any) -> State:
    """The tensors under timm's names."""
    state = from_transformers(state)
    plain = _without_outputs(state, model)
    if _faults(plain, model):
        # Not every architecture has a filter, and one may fail in any way on the weights of another.
        with suppress(Exception):
            return _without_outputs(_filtered(state, model), model)
    return plain


def _at_our_size(state: State, model: Any) -> State:
    if isinstance(model, VisionTransformer) and "pos_embed" in state:
        return state | {"pos_embed": positions_for(model, state["pos_embed"], model.patch_embed.grid_size[0])}
    return state


def _filtered(state: State, model: Any) -> State:
    """timm's own conversion of older and original checkpoints. It may not resize patches or drop biases."""
    with redirect_stdout(io.StringIO()):
        filtered: State = sys.modules[type(model).__module__].checkpoint_filter_fn(dict(state), model)
    for name, value in state.items():
        resizable = name.endswith(("patch_embed.proj.weight", "bias_table")) and name in filtered
        lost = name.endswith("qkv.bias") and not {name, name.replace("qkv.bias", "q_bias")} & filtered.keys()
        if resizable or (lost and "storage_tokens" in state and value.any()):
            filtered[name] = value
    return filtered


def _without_outputs(state: State, model: Any) -> State:
    """Drop the classifier, and the layers that only pretraining used."""
    classifiers = model.pretrained_cfg.get("classifier") or ()
    outputs = tuple(f"{name}." for name in ([classifiers] if isinstance(classifiers, str) else classifiers))
    wanted = model.state_dict()
    return {
        name: value
        for name, value in state.items()
        if name in wanted or not (name.startswith(outputs) or _PRETRAINING_ONLY.match(name))
    }


def _faults(state: State, model: nn.Module) -> dict[str, list[str]]:
    wanted, state = model.state_dict(), _at_our_size(state, model)
    faults = {
        "missing": [name for name in wanted if name not in state],
        "unknown": [name for name in state if name not in wanted],
        "of another shape": [name for name in wanted if name in state and state[name].shape != wanted[name].shape],
    }
    return {fault: names for fault, names in faults.items() if names}
