import json

import pytest

from bus_core.data.discovery.files import find_files
from bus_core.errors import BusError
from bus_core.utils.outputs import MANIFESTS, replacing, written_files

MANIFEST = MANIFESTS["report"]


def write(out, *names, then=lambda: None):
    with replacing(out, "report") as draft:
        (draft / "figures").mkdir()
        for name in names:
            (draft / name).write_text(name)
        then()


def contents(out):
    return {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()} - {MANIFEST}


def test_stale_files_go_and_the_users_own_stay(tmp_path):
    write(tmp_path, "index.html", "figures/stale.png", "figures/retouched.svg")
    for name in ("notes.txt", "figures/mine.png", "figures/retouched.svg"):
        (tmp_path / name).write_text("mine")
    write(tmp_path, "index.html")
    assert contents(tmp_path) == {"index.html", "notes.txt", "figures/mine.png", "figures/retouched.svg"}
    assert written_files(tmp_path, "report") == [tmp_path / "index.html"]


def test_a_report_that_fails_leaves_the_last_one_whole(tmp_path):
    write(tmp_path, "index.html", "figures/a.png")
    with pytest.raises(ZeroDivisionError):
        write(tmp_path, "figures/b.png", then=lambda: 1 / 0)
    assert contents(tmp_path) == {"index.html", "figures/a.png"}


def test_a_damaged_list_of_files_deletes_nothing(tmp_path):
    write(tmp_path, "outside.txt")
    checksum = json.loads((tmp_path / MANIFEST).read_text())["outside.txt"]
    out = tmp_path / "report"
    out.mkdir()
    for manifest in ("{", "[1]", json.dumps({"../outside.txt": checksum})):
        (out / MANIFEST).write_text(manifest)
        write(out, "index.html")
        assert (tmp_path / "outside.txt").exists()


def test_a_file_in_the_folders_place_is_a_users_mistake(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(BusError, match="--out"):
        write(tmp_path / "taken", "index.html")


def test_a_file_that_is_in_the_way_is_kept_under_another_name(tmp_path):
    for text in ("my own", "my edit"):
        (tmp_path / "methods.md").write_text(text)
        write(tmp_path, "methods.md")
    write(tmp_path, "methods.md")
    assert {name: (tmp_path / name).read_text() for name in contents(tmp_path)} == {
        "methods.md": "methods.md",
        "methods.kept-1.md": "my own",
        "methods.kept-2.md": "my edit",
    }


def test_our_own_figures_are_not_taken_for_scans(tmp_path):
    write(tmp_path / "report", "figures/roc.png")
    (tmp_path / "mlruns").mkdir()
    for name in ("mlruns/roc.png", "report/figures/scan.png"):
        (tmp_path / name).touch()
    assert find_files(tmp_path) == [tmp_path / "report/figures/scan.png"]
