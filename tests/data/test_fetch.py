"""Downloads, from a server on loopback."""

import hashlib
import shutil
import socket
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from bus_core.cache.files import cache_dir
from bus_core.data.cohort import load_cohort
from bus_core.data.datasets.catalogue import DATASETS
from bus_core.data.datasets.dataset import Download
from bus_core.data.datasets.fetch import fetch
from bus_core.errors import BusError


class LikeZenodo(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["User-Agent"].startswith("python-requests"):
            self.send_error(403)
        else:
            super().do_GET()


@pytest.fixture
def site(tmp_path, put):
    put("source/Dataset/benign/benign (1).png", "source/Dataset/benign/benign (1)_mask.png")
    shutil.make_archive(tmp_path / "site/scans", "zip", tmp_path / "source")
    (tmp_path / "site/login.zip").write_text("<html>Please sign in</html>")
    (tmp_path / "site/table.xlsx").write_text("not to be unpacked")
    with HTTPServer(("127.0.0.1", 0), partial(LikeZenodo, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def publish(monkeypatch):
    """Point the catalogue's BUSI at other addresses."""
    return lambda *downloads: monkeypatch.setitem(DATASETS, "busi", replace(DATASETS["busi"], downloads=downloads))


def test_a_name_is_fetched_once_with_its_credit(site, publish, tmp_path, capsys):
    checksum = hashlib.sha256((tmp_path / "site/scans.zip").read_bytes()).hexdigest()
    publish(Download(f"{site}/scans.zip", checksum), Download(f"{site}/table.xlsx", None))
    assert [scan.source for scan in load_cohort(["busi"]).scans] == ["busi"]
    said = capsys.readouterr().err
    assert DATASETS["busi"].citation in said
    assert DATASETS["busi"].licence in said

    shutil.rmtree(tmp_path / "site")
    assert sorted(path.name for path in fetch("busi").iterdir()) == ["Dataset", "table.xlsx"]


@pytest.mark.parametrize(
    ("name", "checksum", "cause"),
    [
        ("scans.zip", "0" * 64, "checksum"),
        ("gone.zip", None, "answered 404"),
        ("login.zip", None, "not a zip"),
    ],
)
def test_a_failed_download_leaves_no_dataset_and_can_be_repeated(site, publish, name, checksum, cause):
    publish(Download(f"{site}/table.xlsx", None), Download(f"{site}/{name}", checksum))
    with pytest.raises(BusError, match=f"{cause}.*download it yourself"):
        fetch("busi")
    assert not (cache_dir() / "datasets/busi").exists()
    publish(Download(f"{site}/scans.zip", None))
    assert [path.name for path in fetch("busi").iterdir()] == ["Dataset"]


def test_no_network(publish):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        publish(Download(f"http://127.0.0.1:{deaf.getsockname()[1]}/scans.zip", None))
        with pytest.raises(BusError, match=r"the connection failed.*kaggle\.com"):
            fetch("busi")


def test_a_dataset_behind_an_agreement_says_what_to_do_and_is_then_found(put):
    with pytest.raises(BusError, match=r"agreement.*https://helward.*Unpack it into .*breast-bus"):
        fetch("breast-bus")
    assert put("cache/datasets/breast-bus/a.png").parent == fetch("breast-bus")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(BusError, match=r"Choose from: .*qamebi"):
        fetch("bussi")
