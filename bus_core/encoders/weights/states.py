"""The tensors in a file of weights, however the training code saved them."""

import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from bus_core.errors import BusError

State = dict[str, Tensor]

_NOTES = {
    "argparse": "Namespace",
    "builtins": "bool dict float int list object str",
    "collections": "defaultdict",
    "datetime": "date datetime timedelta",
    "numpy": "dtype ndarray",
    "numpy.core.multiarray": "scalar _reconstruct",
    "numpy._core.multiarray": "scalar _reconstruct",
    "omegaconf.base": "ContainerMetadata Metadata",
    "omegaconf.dictconfig": "DictConfig",
    "omegaconf.listconfig": "ListConfig",
    "omegaconf.nodes": "AnyNode",
    "pathlib": "PosixPath WindowsPath",
    "pathlib._local": "PosixPath WindowsPath",
    "torch.torch_version": "TorchVersion",
    "typing": "Any",
}
"""What training scripts store beside the weights. Each is read as `_Skipped`, so none of its code runs."""
_DICTS = (
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)

_FROM_TRANSFORMERS = {
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings(\.projection)?": "patch_embed.proj",
    r"embeddings\.": "",
    r"^(encoder\.|model\.)?layers?\.": "blocks.",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
    r"attention\.(attention\.)?([qkv])\w+": r"attn.\2",
    r"attention\.(output\.dense|o_proj)": "attn.proj",
    r"intermediate\.dense|mlp\.up_proj": "mlp.fc1",
    r"output\.dense|mlp\.down_proj": "mlp.fc2",
    "gate_proj": "fc1_g",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
"""Patterns of its names, in the order of replacement, and timm's names."""


class _Skipped:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_state(file: Path) -> State:
    """Every tensor of a safetensors or PyTorch file. The keys of nested dictionaries are joined with dots."""
    harmless: list[Any] = [(_Skipped, f"{module}.{name}") for module in _NOTES for name in _NOTES[module].split()]
    try:
        if file.suffix.lower() == ".safetensors":
            content = load_file(file)
        else:
            with torch.serialization.safe_globals([*harmless, *((OrderedDict, name) for name in _DICTS)]):
                content = torch.load(file, map_location="cpu", weights_only=True)
        state = {name.replace("_orig_mod.", ""): value for name, value in _tensors(content)}  # From torch.compile.
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError, OSError, ValueError) as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise BusError(
            f"{file.name} is damaged, or holds pickled code{f' ({found[1]})' if found else ''}, which is never run. "
            "Save the bare tensors as safetensors."
        ) from None
    if not state:
        raise BusError(f"{file.name} holds no named tensors. Save the model's state_dict() as safetensors.")
    return state


def from_transformers(state: State) -> State:
    """A ViT of the transformers library under the names that timm reads. Any other model stays as it is."""
    if not state.keys() & {"embeddings.position_embeddings", "embeddings.register_tokens"}:
        return state
    gated = {"up_proj": "fc1_x"} if any("gate_proj" in name for name in state) else {}
    for theirs, ours in (gated | _FROM_TRANSFORMERS).items():
        state = {re.sub(theirs, ours, name): value for name, value in state.items()}
    if state.keys() >= {"register_tokens", "pos_embed", "cls_token"}:  # timm's DINOv2 gives this token no position.
        state["reg_token"], positions = state.pop("register_tokens"), state["pos_embed"]
        state |= {"cls_token": state["cls_token"] + positions[:, :1], "pos_embed": positions[:, 1:]}
    elif "register_tokens" in state:  # DINOv3, under the name that timm's filter converts.
        state["storage_tokens"] = state.pop("register_tokens")
    for query in [name for name in state if name.startswith("blocks.") and ".attn.q." in name]:
        parts = [query.replace(".q.", f".{part}.") for part in "qkv"]
        if query.endswith("bias"):  # DINOv3's keys have none.
            state.setdefault(parts[1], torch.zeros_like(state[query]))
        if all(part in state for part in parts):
            state[query.replace(".q.", ".qkv.")] = torch.cat([state.pop(part) for part in parts])
    return state


def _tensors(content: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in content.items() if isinstance(content, dict) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{name}", value
        else:
            yield from _tensors(value, f"{prefix}{name}.")
