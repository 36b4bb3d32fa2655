import importlib
import subprocess
import sys
import time

import pytest

from bus_core.errors import BusError
from bus_core.utils.plugins import class_key, has_key, is_importable, is_plugin, load_class, name_of, short_name

FILES = {
    "own_base.py": "class Base:\n    def size(self):\n        return 1\n",
    "own_helper.py": "TABLE = {'gain': 2}\ndef scale(x):\n    return x * TABLE['gain']\n",
    "own_late.py": "def shift(x):\n    return x + 3\n",
    "own_unused.py": "SIZE = 9\n",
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
    ("old", "new"), [("Remark.", "Other\nwords."), ("SIZE = 9", "SIZE = 90"), ("CALLS = ", "#\nCALLS = ")]
)
def test_the_key_ignores_remarks_and_unrelated_modules(folder, old, new):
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


def test_a_module_edited_after_its_import_never_gets_the_key_of_its_new_file(folder):
    before = fresh_key()
    forget()
    cls = load_class("own_head:Head")
    time.sleep(0.02)  # A file's time stamp is coarse.
    edit(folder, "power=4", "power=40")
    assert not has_key(cls, before)
    assert len({before, class_key(cls), class_key(cls), fresh_key()}) == 4


def test_a_module_that_the_user_imported_and_then_edited_is_trained_again(folder):
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    cls = importlib.import_module("own_head").Head
    edit(folder, "power=4", "power=40")
    keys = {class_key(cls), class_key(cls)}
    assert len(keys | {fresh_key()}) == 3


def test_a_script_that_imports_a_saved_module_itself_gets_its_lasting_key(folder):
    code = "from own_head import Head; from bus_core.utils.plugins import class_key; print(class_key(Head))"
    time.sleep(1.1)  # psutil may date a process's start up to a second too early.
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == fresh_key()


def test_a_module_that_is_edited_before_its_late_import_is_noticed(folder):
    planned = fresh_key()
    edit(folder, "x + 3", "x + 30")
    (cls := load_class("own_head:Head"))().run(1)
    assert not has_key(cls, planned)


def test_a_packages_relative_imports_count(folder):
    (package := folder / "own_package").mkdir()
    (package / "__init__.py").touch()
    (package / "head.py").write_text("class Head:\n    def run(self):\n        from . import sizes\n")
    keys = set()
    for size in (1, 20):
        (package / "sizes.py").write_text(f"SIZE = {size}")
        keys |= {class_key(load_class("own_package.head:Head")) for _ in range(2)}
    assert len(keys) == 2


def test_a_notebooks_class_is_found_and_gets_a_new_key_each_time():
    cells = {"__name__": "__main__"}
    exec("class Gat: pass", cells)
    first, name = cells["Gat"], name_of(cells["Gat"])
    assert class_key(first) != class_key(first)
    assert has_key(first, class_key(first))
    exec("class Gat: pass", cells)
    assert (load_class(name_of(cells["Gat"])), load_class(name), name_of(first)) == (cells["Gat"], first, name)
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
    monkeypatch.setattr("bus_core.utils.source_code.version", lambda _: "0.1")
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
