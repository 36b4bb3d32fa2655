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

_FROM_VIT = {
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
_FROM_DINOV3 = {
    "embeddings.patch_embeddings": "patch_embed.proj",
    "embeddings.": "",
    "register_tokens": "storage_tokens",
    "model.layer.": "layer.",
    "layer.": "blocks.",
    "attention.q_proj": "attn.query",
    "attention.k_proj": "attn.key",
    "attention.v_proj": "attn.value",
    "attention.o_proj": "attn.proj",
    "down_proj": "fc2",
    "gate_proj": "fc1_g",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
}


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
    if "embeddings.position_embeddings" in state:
        names = _FROM_VIT
    elif "embeddings.register_tokens" in state:
        names = _FROM_DINOV3 | {"up_proj": "fc1_x" if any("gate_proj" in name for name in state) else "fc1"}
    else:
        return state
    renamed = {}
    for name, value in state.items():
        for theirs, ours in names.items():
            name = name.replace(theirs, ours)
        renamed[name] = value
    for query in [name for name in renamed if name.startswith("blocks.") and ".query." in name]:
        parts = [query.replace("query", part) for part in ("query", "key", "value")]
        if query.endswith("bias"):  # DINOv3's keys have none.
            renamed.setdefault(parts[1], torch.zeros_like(renamed[query]))
        if all(part in renamed for part in parts):
            renamed[query.replace("query", "qkv")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def _tensors(content: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in content.items() if isinstance(content, dict) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{name}", value
        else:
            yield from _tensors(value, f"{prefix}{name}.")
