"""What an install or a checkout gets on another machine."""

import subprocess
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support import ROOT


def test_the_tested_versions_are_allowed_and_no_later_pytorch_is():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line and not line.startswith("#"))
    tested = {canonicalize_name(name): Version(version) for name, version in pins.items()}
    required = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    allowed = {requirement.name: requirement.specifier for requirement in required}
    assert [name for name in allowed if tested[name] not in allowed[name]] == []
    assert f"{tested['torch'].major}.{tested['torch'].minor + 1}" not in allowed["torch"]


def test_a_checkout_on_windows_keeps_the_line_endings_of_scripts(tmp_path):
    def git(*words):
        subprocess.run(["git", "-c", "core.autocrlf=true", *words], cwd=tmp_path, check=True, capture_output=True)

    for name in (".gitattributes", "infra/start.sh"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    git("init")
    git("add", ".")
    git("checkout-index", "--all", "--prefix=copy/")
    assert (tmp_path / "copy/infra/start.sh").read_bytes() == (ROOT / "infra/start.sh").read_bytes()
