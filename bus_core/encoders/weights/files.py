"""Finds an encoder's file of weights: on this machine, on the Hugging Face hub, or in the shared bucket."""

from pathlib import Path

from bus_core.cache.bucket import Bucket
from bus_core.cache.files import cache_dir
from bus_core.cache.keys import file_digest
from bus_core.errors import BusError, halting_on_full_disk, public_errors
from bus_core.formats.encoder import Backbone

HUB_FILE = "model.safetensors"


def locate(backbone: Backbone, name: str) -> Path:
    if backbone.file:
        if not Path(backbone.file).is_file():
            raise BusError(f"There is no checkpoint at {backbone.file}. Check the path.")
        return Path(backbone.file)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = backbone.revision or "main"
    if isinstance(cached := try_to_load_from_cache(backbone.hub, HUB_FILE, revision=revision), str):
        return Path(cached)
    with halting_on_full_disk():
        try:
            return Path(hf_hub_download(backbone.hub, HUB_FILE, revision=revision))
        except Exception as error:
            raise BusError(
                f"The weights of {name} could not be downloaded ({type(error).__name__}). On a machine that reaches "
                f"huggingface.co, run `hf download {backbone.hub} {HUB_FILE} --revision {revision} --cache-dir "
                "weights`. Copy the folder `weights` here, and set HF_HUB_CACHE to its path. A study also takes the "
                f"file itself, as `{name}=FILE`."
            ) from error


@public_errors()
def exact_weights(backbone: Backbone, sha256: str, bucket: Bucket | None = None) -> Path:
    """The very file that a study recorded."""
    if bucket:
        file = _place(Path(backbone.file or HUB_FILE), sha256)
        if not file.exists() or file_digest(file) != sha256:
            bucket.download(file)
    elif backbone.file and (moved := _in_working_folder(Path(backbone.file), sha256)):
        file = moved
    else:
        file = locate(backbone, f"timm:{backbone.architecture}")
    if file_digest(file) != sha256:
        raise BusError(f"{file} has changed since the study began. Restore it, or run the study again.")
    return file


def share_weights(file: Path, sha256: str, bucket: Bucket) -> None:
    place = _place(file, sha256)
    if place.name not in bucket.names_in(place.parent):
        bucket.upload(file, place)


def stored_weights(folder: Path, key: str) -> Path | None:
    """Where a model's folder keeps the pretrained weights that have this key. An empty key means no weights."""
    return folder / f"backbone-{key[:12]}.safetensors" if key else None


def _in_working_folder(recorded: Path, sha256: str) -> Path | None:
    """A checkpoint moves with its project folder, so the end of its recorded path is tried from there."""
    places = (Path(*recorded.parts[-count:]).absolute() for count in range(len(recorded.parts), 0, -1))
    return next((file for file in places if file.is_file() and file_digest(file) == sha256), None)


def _place(file: Path, sha256: str) -> Path:
    return cache_dir() / "weights" / f"{sha256}{file.suffix}"
