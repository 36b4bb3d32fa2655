"""Plug-in encoders, tables of embeddings and columns of the sheet."""

import hashlib
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import save

from bus_core.config import StudyConfig
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.parts import EncoderSpec
from bus_core.errors import BusError
from tests.encoders.fitting import Fitted

SHUFFLED = np.random.default_rng(0).permutation(48)
PLUGINS = """
import torch

class Pooled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(1, 5, 16, 16), torch.nn.Dropout())
        self.layers[0].bias.data += float(open("bias.txt").read())

    def forward(self, pictures):
        return self.layers(pictures).amax((2, 3))

class Greys:
    def __call__(self, pictures):
        return pictures.numpy().mean((1, 3))

class Standardised:
    def __call__(self, pictures):
        x = torch.nn.functional.adaptive_avg_pool2d(pictures, 8).flatten(1)
        return (x - x.mean(0)) / (x.std(0, correction=0) + 1e-6)

class ScaledByBatch:
    def __call__(self, pictures):
        return (pictures / pictures.max()).mean((1, 3))

class Noisy:
    def __call__(self, pictures):
        return torch.nn.functional.dropout(pictures.mean((1, 3)), 0.1)

class Flat:
    def __call__(self, pictures):
        return pictures.mean()
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("bias.txt").write_text("0")
    Path("my_encoders.py").write_text(PLUGINS)
    yield
    sys.modules.pop("my_encoders", None)


@pytest.fixture
def rows(sheet):
    """The sheet with absolute paths, so that it can be saved anywhere."""
    rows = pd.read_csv(sheet)
    return rows.assign(**{name: [str(Path(sheet).parent / file) for file in rows[name]] for name in ("file", "mask")})


def in_scan_order(rows, fitted):
    return rows.set_index(rows["file"].map(lambda file: Path(file).resolve())).loc[
        [s.file.resolve() for s in fitted.scans]
    ]


def test_a_plugin_is_stored_with_its_weights(sheet, plugins, tmp_path):
    fitted = Fitted(sheet, "my_encoders:Pooled@variants=2+my_encoders:Greys@size=64")
    assert fitted.values.shape == (48, 5 + 64)
    pixels = fitted.scans[0].pixels()
    assert fitted.values[0, 5:].mean() == pytest.approx(pixels.mean() / 255, abs=0.01)
    np.testing.assert_allclose(fitted.stored(tmp_path).encode(pixels).embeddings[0][0], fitted.values[0], atol=1e-5)

    Path("bias.txt").write_text("1")
    np.testing.assert_allclose(fitted.stored(tmp_path).encode(pixels).embeddings[0][0], fitted.values[0], atol=1e-5)
    (tmp_path / "later").mkdir()
    with pytest.raises(BusError, match="changed since the study"):
        fitted.stored(tmp_path / "later")


def test_a_plugin_of_format_2_is_known_by_its_weights(sheet, plugins, tmp_path):
    fitted = Fitted(sheet, "my_encoders:Pooled")
    state = fitted.job.encoder.parts[0].blueprint.build(None).model.state_dict(prefix="model.")
    key = f"{'0123456789ab' * 2}-{hashlib.sha256(save(dict(state))).hexdigest()}"  # It began with a key of bytecode.
    backbone = {"family": "plugin", "architecture": "my_encoders:Pooled"}
    part = {"backbone": backbone, "mode": "frozen", "view": "whole", "weights": key}
    fitted.job = replace(fitted.job, encoder=EncoderSpec.model_validate({"name": "old", "parts": [part]}))
    encoded = fitted.stored(tmp_path).encode(fitted.scans[0].pixels())
    np.testing.assert_allclose(encoded.embeddings[0][0], fitted.values[0], atol=1e-5)
    assert (tmp_path / "backbone-0123456789ab.safetensors").exists()

    Path("bias.txt").write_text("1")
    with pytest.raises(BusError, match="changed since the study"):
        fitted.stored(tmp_path / "later")


def test_plugins_with_nearly_one_name_keep_their_own_weights(sheet, plugins, tmp_path):
    wider = "def __init__(self): super().__init__(); self.layers = torch.nn.Conv2d(1, 7, 16, 16)"
    Path("my_encoders.py").write_text(
        f"{PLUGINS}\nclass MyOwnEncoder1(Pooled): pass\nclass MyOwnEncoder2(Pooled):\n {wider}"
    )
    fitted = Fitted(sheet, "my_encoders:MyOwnEncoder1+my_encoders:MyOwnEncoder2")
    encoded = fitted.stored(tmp_path).encode(fitted.scans[0].pixels())
    np.testing.assert_allclose(encoded.embeddings[0][0], fitted.values[0], atol=1e-5)


def test_a_plugin_is_cached_by_its_code_and_weights(plugins):
    def key():
        sys.modules.pop("my_encoders", None)
        return resolve_encoder("my_encoders:Pooled", StudyConfig()).parts[0].blueprint

    keys = [key(), key()]
    Path("bias.txt").write_text("1")
    keys.append(key())
    Path("my_encoders.py").write_text(PLUGINS.replace("amax", "sum"))
    assert keys[0] == keys[1]
    assert len({*keys, key()}) == 3


def test_a_worker_with_other_code_of_a_plugin_stops(plugins):
    blueprint = resolve_encoder("my_encoders:Pooled", StudyConfig()).parts[0].blueprint
    sys.modules.pop("my_encoders")
    Path("my_encoders.py").write_text(PLUGINS.replace("amax", "sum"))
    with pytest.raises(BusError, match="not what the study was planned with"):
        blueprint.build(None)


def test_a_plugin_that_breaks_the_contract_is_told_so(plugins):
    with pytest.raises(BusError, match=r"gave the shape \(\).*\(scans, width\)"):
        resolve_encoder("my_encoders:Flat", StudyConfig())


@pytest.mark.parametrize(
    ("name", "message"), [("Standardised", "alone than among"), ("ScaledByBatch", "alone than"), ("Noisy", "each call")]
)
def test_a_plugin_that_depends_on_its_batch_or_on_chance_is_refused(plugins, name, message):
    with pytest.raises(BusError, match=message):
        resolve_encoder(f"my_encoders:{name}", StudyConfig())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_gives_its_numbers_but_not_its_label_or_row_number(sheet, rows, tmp_path, suffix):
    table = rows[["file"]].assign(label=rows["label"].eq("malignant") * 1, a=SHUFFLED / 4, b=-SHUFFLED / 8)
    file, names = tmp_path / f"a+b.{suffix}", set()
    for factor in (1, 2):
        table["b"] *= factor
        getattr(table[::-1], f"to_{suffix}")(file)
        fitted = Fitted(sheet, f"table:{file}")
        np.testing.assert_array_equal(fitted.values, in_scan_order(table, fitted)[["a", "b"]])
        names.add(fitted.job.encoder.name)
    assert len(names) == 2
    with pytest.raises(BusError, match="cannot be promoted"):
        fitted.stored(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda t: t[1:], "1 of the 48"), (lambda t: t.assign(b="x"), "holds text"), (lambda t: t[["file"]], "no embed")],
)
def test_a_faulty_table_is_refused(sheet, rows, tmp_path, change, message):
    change(rows[["file"]].assign(a=1.0)).to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(BusError, match=message):
        Fitted(sheet, f"table:{tmp_path / 'table.csv'}")


def test_a_table_passes_on_no_label_or_id(sheet, rows, tmp_path, capsys):
    extra = {"y": 1 + (rows["label"] == rows["label"].iloc[0]), "Patient ID": range(48), "BI-RADS": 4}
    rows[["file"]].assign(a=SHUFFLED / 4, **extra).to_csv(tmp_path / "table.csv", index=False)
    assert Fitted(sheet, f"table:{tmp_path / 'table.csv'}").values.shape == (48, 1)
    told = capsys.readouterr().err
    assert told.count("has 1 column (a)") == told.count(": y, Patient ID, BI-RADS.") == 1


def test_columns_are_scaled_filled_and_encoded_from_training_scans_alone(sheet, rows, tmp_path):
    split = Fitted(sheet, "clinical")
    rows, train, test = in_scan_order(rows, split), split.fold.train, split.fold.test
    ages, sides = 30.0 + np.arange(48), np.array(["left", "Right", "right "] * 16, object)
    ages[test] += 1000
    ages[test[0]], sides[test[0]], sides[test[1]] = np.nan, "", "both"
    rows.assign(age=ages, side=sides).to_csv(tmp_path / "labels.csv", index=False)
    fitted = Fitted(tmp_path / "labels.csv", "column:age+column:side")
    age, side = fitted.values[:, :1], fitted.values[:, 1:]

    median = np.quantile(ages[train], 0.5, method="lower")
    np.testing.assert_allclose(age[:, 0], np.nan_to_num(ages - median) / ages[train].std(), rtol=1e-5)
    assert len(np.unique(side[train], axis=0)) == 2
    np.testing.assert_allclose(side[test[:2]], [side[train].mean(0)] * 2)
    assert not {"age", "side"} & set(fitted.job.scans.columns)

    model, pixels = fitted.stored(tmp_path), fitted.scans[0].pixels()
    for row in (train[0], *test[:3]):
        cells = {"age": "" if np.isnan(ages[row]) else str(ages[row]), "side": sides[row].upper()}
        np.testing.assert_allclose(model.encode(pixels, columns=cells).embeddings[0][0], fitted.values[row])
    for age, side, remarks in [
        (ages[train].max() + 1, "LEFT", []),
        ("", "", []),
        (600, "left", ["600 of `age` is far outside"]),
        (-20, "lfet", ["-20 of `age`", "No training scan had the value 'lfet'"]),
    ]:
        for stored in (model, fitted.stored(tmp_path, without="limits")):  # Formats 1 and 2 have no limits.
            given = stored.encode(pixels, columns={"age": str(age), "side": side}).scan.remarks
            assert all(words in remark for words, remark in zip(remarks, given, strict=True))
    with pytest.raises(BusError, match="trained on numbers"):
        model.encode(pixels, columns={"age": "old", "side": "left"})


@pytest.mark.parametrize(("cells", "message"), [([""] * 48, "is empty"), ([*range(47), "4O"], "but also '4O'")])
def test_a_faulty_column_is_refused(rows, tmp_path, cells, message):
    rows.assign(age=cells).to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(BusError, match=message):
        Fitted(tmp_path / "labels.csv", "column:age")
