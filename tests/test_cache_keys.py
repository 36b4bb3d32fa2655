import hashlib
import os
from pathlib import Path

import pytest

from bus_core.cache import keys
from bus_core.cache.files import cached_json, file_signature
from bus_core.cache.keys import code_digest, file_digest


def test_code_counts_and_comments_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "PACKAGE", tmp_path)
    sources = {"a": '"""One."""\nk = 7', "b": '"""Two."""\n\nk = (7)  # why', "c": '"""One."""\nk = 8'}
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    assert code_digest("a.py") == code_digest("b.py") != code_digest("c.py")


def test_a_files_digest_follows_its_content(tmp_path):
    for content in (b"one", b"other"):
        (tmp_path / "weights").write_bytes(content)
        assert file_digest(tmp_path / "weights") == hashlib.sha256(content).hexdigest()


def test_a_files_digest_follows_its_content_where_ctime_is_the_time_of_creation(tmp_path, monkeypatch):
    def as_on_windows(path, stat=Path.stat, **options):
        status = stat(path, **options)
        return os.stat_result(status, {"st_mtime_ns": status.st_mtime_ns, "st_ctime_ns": 0})

    monkeypatch.setattr(Path, "stat", as_on_windows)
    for second, content in enumerate((b"one", b"two")):
        (tmp_path / "weights").write_bytes(content)
        os.utime(tmp_path / "weights", (second, second))
        assert file_digest(tmp_path / "weights") == hashlib.sha256(content).hexdigest()


def test_a_pattern_that_matches_no_file_is_an_error():
    with pytest.raises(FileNotFoundError, match="renamed"):
        code_digest("config.py", "renamed.py")


def test_two_files_of_one_size_and_time_are_told_apart_after_a_swap(tmp_path):
    one, other, spare = (tmp_path / name for name in ("one", "other", "spare"))
    for file, content in ((one, "1"), (other, "2")):
        file.write_text(content)
        os.utime(file, (0, 0))
    assert cached_json("probes", file_signature(one), one.read_text) == "1"
    one.rename(spare), other.rename(one), spare.rename(other)
    assert cached_json("probes", file_signature(one), one.read_text) == "2"
