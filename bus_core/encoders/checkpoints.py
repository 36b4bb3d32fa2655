"""Reads files of weights into timm models: strictly, and without running pickled code."""

import argparse
import pickle
import re
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from timm.models import VisionTransformer
from torch import Tensor, nn

from bus_core.encoders.views import SIZE
from bus_core.errors import BusError

State = dict[str, Tensor]

_CONTAINERS = ("target_encoder", "encoder", "teacher", "model", "state_dict")
_WRAPPERS = re.compile(r"^((module|backbone|vit|ijepa|dinov2)\.)+")
_PRETRAINING_ONLY = re.compile(r"(embeddings\.)?mask_token|decoder[._]|pooler\.|classifier\.|head\.(mlp|last_layer)")
_FROM_TRANSFORMERS = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer.": "blocks.",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
    "attention.attention": "attn",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
}


def load_model(architecture: str, file: Path) -> Any:
    """The architecture without its classifier, in eval mode, with every weight taken from `file`."""
    model = empty_model(architecture)
    state = _fitted(read_state(file), model)
    if fault := _mismatch(state, model):
        raise BusError(
            f"{file.name} does not hold the weights of {architecture}: {fault}. "
            "Name the right architecture, as in `timm:NAME=FILE`."
        )
    as_float = {name: value.float() if value.is_floating_point() else value for name, value in state.items()}
    model.load_state_dict(as_float, assign=True)
    return model.eval().requires_grad_(False)


def fits(architecture: str, state: State) -> bool:
    model = empty_model(architecture)
    return not _mismatch(_fitted(state, model), model)


def empty_model(architecture: str) -> Any:
    with torch.device("meta"):
        model = timm.create_model(architecture, num_classes=0)
        if isinstance(model, VisionTransformer):
            return timm.create_model(architecture, num_classes=0, img_size=SIZE)
    # Other architectures may compute buffers that no checkpoint holds.
    return timm.create_model(architecture, num_classes=0)


def read_state(file: Path) -> State:
    """The tensors of a safetensors or PyTorch file, under timm's names."""
    content: Any
    try:
        if file.suffix.lower() == ".safetensors":
            content = load_file(file)
        else:
            # Facebook's training scripts store their arguments beside the weights; a Namespace runs no code.
            with torch.serialization.safe_globals([argparse.Namespace]):
                content = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError, OSError):
        raise BusError(
            f"{file.name} is damaged, or holds pickled code, which is never run. Save the bare tensors as safetensors."
        ) from None
    for name in _CONTAINERS:
        if isinstance(content, dict) and isinstance(content.get(name), dict):
            content = content[name]
    if not isinstance(content, dict):
        raise BusError(f"{file.name} holds no named tensors. Save the model's state_dict() as safetensors.")
    state = {_WRAPPERS.sub("", name): value for name, value in content.items() if isinstance(value, Tensor)}
    return _from_transformers(state) if "embeddings.position_embeddings" in state else state


def _from_transformers(state: State) -> State:
    renamed = {}
    for name, value in state.items():
        for theirs, ours in _FROM_TRANSFORMERS.items():
            name = name.replace(theirs, ours)
        renamed[name] = value
    for query in [name for name in renamed if name.startswith("blocks.") and ".query." in name]:
        parts = [query.replace("query", part) for part in ("query", "key", "value")]
        if all(part in renamed for part in parts):
            renamed[query.replace("query", "qkv")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def _fitted(state: State, model: Any) -> State:
    """Drop the layers that only pretraining used, and bring a ViT's positions to our image size."""
    classifiers = model.pretrained_cfg.get("classifier") or ()
    outputs = tuple(f"{name}." for name in ([classifiers] if isinstance(classifiers, str) else classifiers))
    wanted = model.state_dict()
    state = {
        name: value
        for name, value in state.items()
        if name in wanted or not (name.startswith(outputs) or _PRETRAINING_ONLY.match(name))
    }
    if isinstance(model, VisionTransformer) and "pos_embed" in state:
        prefix = 0 if model.no_embed_class else model.num_prefix_tokens
        if ((state["pos_embed"].shape[1] - prefix) ** 0.5).is_integer():
            state["pos_embed"] = resample_abs_pos_embed(
                state["pos_embed"], list(model.patch_embed.grid_size), num_prefix_tokens=prefix, antialias=False
            )
    return state


def _mismatch(state: State, model: nn.Module) -> str:
    wanted = model.state_dict()
    faults = {
        "missing": [name for name in wanted if name not in state],
        "unknown": [name for name in state if name not in wanted],
        "of another shape": [name for name in wanted if name in state and state[name].shape != wanted[name].shape],
    }
    return ", ".join(f"{len(names)} {fault} (such as {names[0]})" for fault, names in faults.items() if names)
