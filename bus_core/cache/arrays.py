"""Arrays in the cache: one checksummed, memory-mapped file for each key."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from bus_core.cache.bucket import Bucket
from bus_core.cache.files import atomic_write, cache_dir

Arrays = dict[str, np.ndarray]

_CHECKSUM = "__checksum__"


class ArrayCache:
    """A folder of the cache, mirrored in a bucket if one is given.

    A file for each scan lets a stopped pass go on where it was, and lets studies on overlapping data share work.
    """

    def __init__(self, name: str | Path, bucket: Bucket | None = None) -> None:
        """`name` is a folder within the cache, or the absolute path of a folder elsewhere."""
        self.folder = cache_dir() / name
        self.bucket = bucket

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def read(self, key: str) -> Arrays:
        arrays = load_file(self.path(key))
        del arrays[_CHECKSUM]
        return arrays

    def stack(self, keys: Sequence[str]) -> Arrays:
        entries = [self.read(key) for key in keys]
        return {name: np.stack([entry[name] for entry in entries]) for name in entries[0]}

    def write(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        with atomic_write(self.path(key)) as scratch:
            scratch.write_bytes(save({**arrays, _CHECKSUM: np.array(_checksum(arrays))}))
        if self.bucket:
            self.bucket.upload(self.path(key))

    def gather(self, keys: Iterable[str]) -> list[str]:
        """Make this machine and the bucket agree on `keys`, and return those that neither holds whole."""
        keys = list(dict.fromkeys(keys))
        lacking = {key for key in keys if not self._is_whole(key)}
        if self.bucket:
            names = self.bucket.names_in(self.folder)
            shared = {key for key in keys if self.path(key).name in names}
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(self.bucket.upload, map(self.path, set(keys) - lacking - shared)))
                list(pool.map(self.bucket.download, map(self.path, lacking & shared)))
            lacking = {key for key in lacking if not self._is_whole(key)}
        return [key for key in keys if key in lacking]

    def _is_whole(self, key: str) -> bool:
        try:
            arrays = load_file(self.path(key))
            return bool(arrays.pop(_CHECKSUM) == _checksum(arrays))
        except (OSError, KeyError, SafetensorError):
            return False


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(name.encode(), total))
    return total
