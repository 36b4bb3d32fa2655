import importlib
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from bus_core.errors import BusError
from bus_core.utils.plugins import class_key, is_importable, is_plugin, load_class, name_of, short_name

FILES = {
    "own_base.py": "class Base:\n    def size(self):\n        return 1\n",
    "own_helper.py": "TABLE = {'gain': 2}\ndef scale(x):\n    return x * TABLE['gain']\n",
    "own_late.py": "def shift(x):\n    return x + 3\n",
    "own_head.py": '''
import functools
import own_helper
from own_base import Base

CALLS = []

@functools.cache
def offset():
    return 7

class Head(Base):
    kinds = {"a", "b", "c"}

    @staticmethod
    def floor():
        return 8

    def run(self, x, power=4):
        """Remark."""
        from own_late import shift
        CALLS.append(x)
        return shift(own_helper.scale(x)) ** power + sum(5 for _ in "ab") + offset()

class Other:
    def run(self):
        return 6
''',
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    yield tmp_path
    forget()


def forget():
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def edit(folder, old, new):
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))


def fresh_key():
    forget()
    return class_key(load_class("own_head:Head"))


def test_which_texts_name_a_class():
    assert all(map(is_plugin, ["m:Gat", "a.b_c:Outer.Inner", "sklearn.svm:SVC", "tables:Mine"]))
    others = ["gcn", "timm:resnet50", "table:x.csv", "column:age", r"C:\w\x.pth", "C:/x.pth", "C:x.pth", "mae=a:b"]
    assert not any(map(is_plugin, others))


@pytest.mark.parametrize("old", ["return 1", "'gain': 2", "x + 3", "power=4", "sum(5", "return 7", "return 8"])
def test_the_key_follows_all_code_that_the_class_uses(folder, old):
    before = fresh_key()
    edit(folder, old, old + "0")
    assert fresh_key() != before


@pytest.mark.parametrize(
    ("old", "new"), [("Remark.", "Other\nwords."), ("return 6", "return 60"), ("CALLS = ", "#\nCALLS = ")]
)
def test_the_key_ignores_remarks_and_unrelated_classes(folder, old, new):
    before = fresh_key()
    edit(folder, old, new)
    assert fresh_key() == before


def test_the_key_is_the_same_after_use_and_in_another_process(folder):
    cls = load_class("own_head:Head")
    before = class_key(cls)
    cls().run(1)
    code = "from bus_core.utils.plugins import *; print(class_key(load_class('own_head:Head')))"
    other = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
    assert class_key(cls) == before == other


def test_a_module_edited_after_its_import_keeps_the_key_of_the_code_that_runs(folder):
    before = fresh_key()
    forget()
    cls = load_class("own_head:Head")
    edit(folder, "power=4", "power=40")
    assert class_key(cls) == before
    importlib.reload(sys.modules["own_head"])
    assert class_key(load_class("own_head:Head")) != before


def test_a_notebooks_class_is_found_and_gets_a_new_key_when_it_or_its_constants_change():
    cells = {"__name__": "__main__"}
    exec("GAIN = 1\nclass Gat:\n    def run(self): return GAIN", cells)
    first, name = cells["Gat"], name_of(cells["Gat"])
    keys = [class_key(first)]
    for cell in ("GAIN = 2", "class Gat:\n    def run(self): return -GAIN"):
        exec(cell, cells)
        keys.append(class_key(cells["Gat"]))
    assert len(set(keys)) == 3
    assert (load_class(name_of(cells["Gat"])), load_class(name)) == (cells["Gat"], first)
    assert (is_plugin(name), is_importable(name), short_name(name)) == (True, False, "Gat")


def test_two_classes_from_one_function_stay_apart():
    def make(gain):
        class Head:
            def run(self):
                return gain

        return Head

    names = [name_of(make(gain)) for gain in (1, 2)]
    assert [load_class(name)().run() for name in names] == [1, 2]


def test_a_librarys_class_has_its_public_name_and_counts_by_version(monkeypatch):
    from filelock import SoftFileLock

    before = class_key(SoftFileLock)
    monkeypatch.setattr("filelock.__version__", "0.1")
    assert name_of(SoftFileLock) == "filelock:SoftFileLock"
    assert class_key(SoftFileLock) != before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("own_heads:Head", "no module own_heads"),
        ("own_head.py:Head", "`own_head:Head`"),
        ("own_head:head", "has no class head"),
        ("own_head:offset", "has no class offset"),
        ("broken:Head", "ModuleNotFoundError: No module named 'not_there'"),
        ("__main__:Head#00", "Put it in a module"),
    ],
)
def test_mistakes(folder, text, message):
    (folder / "broken.py").write_text("import not_there")
    with pytest.raises(BusError, match=message):
        load_class(text)


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ("USED = {}", "USED['dropout'] = 0.5"),
        ("import xml.dom as USED", "import xml.sax as USED"),
        ("USED = SimpleNamespace(size='320x240')", "USED.size = '320x480'"),
        ("class G: gain = 1\nUSED = SimpleNamespace(steps=[G()])", "USED.steps[0].gain = 2"),
        ("f = lambda: 1\nUSED = SimpleNamespace(step=partial(f))", "f.__code__ = (lambda: 2).__code__"),
        ("USED = SimpleNamespace(steps=[lambda x: x])", "USED.steps = [lambda x: -x]"),
    ],
)
def test_the_key_follows_what_a_notebook_changes_between_studies(first, change):
    cells = {"__name__": "__main__"}
    cells |= {"SimpleNamespace": SimpleNamespace, "partial": partial}
    exec(f"{first}\nclass Gat:\n    def run(self, parts): parts.append(USED)", cells)
    before = class_key(cells["Gat"])
    exec(change, cells)
    assert class_key(cells["Gat"]) != before


def test_a_log_on_the_class_is_not_code():
    class Head:
        calls, memo = [], {}

        def run(self):
            self.calls.append(1)
            self.memo[len("a") + 1] = 2

    before = class_key(Head)
    Head().run()
    assert class_key(Head) == before
