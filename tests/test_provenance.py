import hashlib

from bus_core import provenance
from bus_core.provenance import code_digest, file_digest


def test_code_counts_and_comments_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "PACKAGE", tmp_path)
    sources = {"a": '"""One."""\nk = 7', "b": '"""Two."""\n\nk = (7)  # why', "c": '"""One."""\nk = 8'}
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    assert code_digest("a.py") == code_digest("b.py") != code_digest("c.py")


def test_a_files_digest_follows_its_content(tmp_path):
    for content in (b"one", b"other"):
        (tmp_path / "weights").write_bytes(content)
        assert file_digest(tmp_path / "weights") == hashlib.sha256(content).hexdigest()
