"""From the words of a command to the settings of a function, and a function for each command."""

import inspect
import subprocess
import sys
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

import bus_core
from bus_core.config import StudyConfig, listed
from bus_core.model.request import AdaptOptions, EvaluateOptions, PredictOptions, Promotion
from ml_project import commands
from ml_project.cli import COMMANDS, _as_flags, app
from tests.support import ROOT

SERVERS = {"app", "ui", "serve"}
FUNCTIONS = {"run": ["run_study"], "split": ["lock_test_set"], "cache": ["cache_usage", "clear_cache"]}


@pytest.fixture
def study(monkeypatch, tmp_path):
    """The settings that `bus run` would run."""
    monkeypatch.chdir(tmp_path)
    configs = []
    monkeypatch.setattr("ml_project.commands._conduct", lambda config, _: configs.append(config))

    def settings(*words):
        app(_as_flags(["run", *words]), exit_on_error=False)
        return configs.pop()

    return settings


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], {}),
        (["--encoder", "mae, hog", "--encoder", "dino"], {"encoders": ["mae", "hog", "dino"]}),
        (["--head=gat:Gat,linear", "--k", "5"], {"heads": ["gat:Gat", "linear"], "k": 5}),
        (["--shuffle_labels", "true", "--frozen", "False"], {"shuffle_labels": True, "frozen": False}),
        (["--seed", "3"], {"seed": 3}),
        (
            ["--seed", "0,1", "--sweep", "labels=0.1,1", "--sweep", "noise=0"],
            {"seed": [0, 1], "sweep": {"labels": [0.1, 1], "noise": [0]}},
        ),
        (["--frozen", "--patient-folders"], {"frozen": True, "patient_folders": True}),
        (["--test_from", "2024-03-01"], {"test_from": date(2024, 3, 1)}),
        (["--patient-ids", "per-source"], {"patient_ids": "per-source"}),
        (
            ["--classes", "low,high", "--label", "1=low,4=high"],
            {"classes": ("low", "high"), "labels": {"1": "low", "4": "high"}},
        ),
        (
            ["--column", "file=Bild, label=Befund", "--column", "patient=Name, Vorname", "--column", "split="],
            {"columns": {"file": "Bild", "label": "Befund", "patient": "Name, Vorname", "split": ""}},
        ),
        (["--readers", "a,b", "--subgroup", "age"], {"readers": ["a", "b"], "subgroups": ["age"]}),
    ],
)
def test_only_what_is_typed_is_set(study, words, expected):
    assert study(*words).model_dump(exclude_unset=True) == expected


def test_options_override_a_study_file(study):
    Path("s.yaml").write_text("folds: 4\nfrozen: true\nreaders: a, b\nmodels: old\ncolumns: {file: F, label: L}")
    config = study("--study", "s.yaml", "--frozen=false", "--models", "vendor,new", "--column", "label=M")
    assert (config.folds, config.frozen, config.readers, config.models) == (4, False, ["a", "b"], ["vendor", "new"])
    assert config.columns == {"file": "F", "label": "M"}
    assert study("--study", "best", "--data", "busi") == bus_core.read_study("best").overridden(data="busi")


def test_commas_separate_values_but_not_names(tmp_path):
    (tmp_path / "a,b").mkdir()
    assert listed("mae, hog", str(tmp_path / "a,b")) == ["mae", "hog", str(tmp_path / "a,b")]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *((name, StudyConfig) for name in ("run", "tune")),
        ("promote", Promotion),
        ("predict", PredictOptions),
        ("evaluate", EvaluateOptions),
        ("adapt", AdaptOptions),
    ],
)
def test_every_plain_setting_is_an_option_with_help(name, model):
    arguments = app[name].assemble_argument_collection(parse_docstring=True)
    assert {argument.field_info.name for argument in arguments} >= model.model_fields.keys() - {
        "fine_tuning",
        "checkpoints",
    }
    assert [argument.name for argument in arguments if not argument.parameter.help] == []


def test_help_loads_no_heavy_library():
    code = """
import sys
from ml_project.cli import app, COMMANDS
app(["--help"])
assert "pydantic" not in sys.modules
for command in COMMANDS:
    app([command, "--help"])
assert not {"torch", "mlflow", "prefect", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("command", sorted(set(COMMANDS) - SERVERS))
def test_each_command_has_a_documented_function(command):
    for name in FUNCTIONS.get(command, [command]):
        function = getattr(bus_core, name)
        assert "Example" in function.__doc__ or ">>>" in function.__doc__
        assert "Args:" in function.__doc__ or not inspect.signature(function).parameters
        assert f"`{name}(" in (ROOT / "docs/api.md").read_text()


def test_the_app_has_the_ready_model_by_default():
    assert inspect.signature(commands.app).parameters["model_uri"].default == "ready:breast"


def test_every_public_name_loads():
    assert all(callable(getattr(bus_core, name)) for name in bus_core.__all__)


def test_a_study_is_tuned_and_reported_from_python(sheet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heads = [{"kind": "gcn", "settings": {"epochs": 3}}]
    tuned = bus_core.tune(StudyConfig(data=sheet, encoders="hog", heads=heads, folds=2), trials=2)
    assert set(tuned.results["head"]) == {"gcn", "gcn-tuned"}
    pd.testing.assert_frame_equal(bus_core.report(run=tuned.run_id).results, tuned.results)
