"""From a registered model to scores: in Python, on the command line, and as MLflow serves it."""

import io
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import grimp
import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.pyfunc.scoring_server import invocations
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.special import expit, logit

from bus_core import BusError, load_model, promote
from bus_core.model.inference.prediction import Prediction
from bus_core.model.predictor import Predictor
from bus_core.tracking.download import stored_model
from bus_core.tracking.registry import REQUIREMENTS
from ml_project.cli import app
from tests.model.conftest import new_name, study


@pytest.fixture
def scans(models):
    return sorted((models.sheet.parent / "images").iterdir())[:3]


@pytest.fixture
def predict(capsys):
    def table(uri, *paths, **options):
        capsys.readouterr()
        words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        app(["predict", uri, *map(str, paths), *words], exit_on_error=False)
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    return table


def test_a_path_bytes_and_pixels_give_one_score_in_any_thread(models, scans):
    model, file = load_model(models.finder), scans[0]
    picture = Image.open(file)
    forms = [file, str(file), file.read_bytes(), np.array(picture), np.array(picture.convert("RGB"))]
    with ThreadPoolExecutor(5) as pool:
        predictions = list(pool.map(model.predict, forms))
    assert len({prediction.probability for prediction in predictions}) == 1
    assert [prediction.file for prediction in predictions] == [file, file, None, None, None]
    assert (models.finder, model.version) == (f"models:/{model.name}@champion", "1")


@pytest.mark.parametrize(
    "scan", ["missing.png", b"text", None, 3, np.zeros(5), np.zeros((0, 0), np.uint8), [["a"]]], ids=repr
)
def test_what_is_no_picture_is_a_bus_error(models, scan):
    with pytest.raises(BusError):
        load_model(models.plain).predict(scan)


def test_a_wrong_uri_lists_the_models(models):
    for uri in ("models:/nothing@champion", models.plain.replace("@champion", "/9"), "models:/"):
        with pytest.raises(BusError, match=r"There is no model .* Choose from: models:/"):
            load_model(uri)


def test_the_sentence_compares_the_score_with_the_threshold():
    prediction = Prediction(0.2001, 0.2003, ("<low>", "high"), False, lesion_found=False)
    assert "0.2001, is below the model's threshold of 0.2003, so the model calls the scan <low>. No lesion" in str(
        prediction
    )
    assert "No lesion" in prediction.row()["remarks"]


def test_predict_goes_past_a_bad_file_and_flags_strange_pictures(models, scans, tmp_path, predict):
    from pydicom.data import get_testdata_file

    (folder := tmp_path / "new").mkdir()
    shutil.copy(scans[0], folder / "<b>scan.png")
    shutil.copy(scans[0], folder / "<b>scan_mask.png")
    shutil.copy(get_testdata_file("examples_palette.dcm", download=False), folder / "IM0001")
    (folder / "broken.png").write_text("not a picture")
    Image.new("L", (200, 200)).save(folder / "blank.png")
    Image.fromarray(np.indices((200, 200)).sum(0).astype(np.uint8) // 16 % 2 * 255).save(folder / "stripes.png")

    table = predict(models.finder, folder, page=tmp_path / "page.html")
    table.index = table["file"].map(lambda file: Path(file).name)
    assert table["probability"].notna().tolist() == [name != "broken.png" for name in table.index]
    assert len(table) == 5
    assert "Cannot read" in table["error"]["broken.png"]
    assert table["unfamiliar"][["<b>scan.png", "blank.png", "stripes.png"]].tolist() == [False, True, True]
    alone = predict(models.finder, scans[0])["probability"].item()
    assert alone == pytest.approx(table["probability"]["<b>scan.png"], abs=1e-5)
    assert "&lt;b&gt;scan.png" in (tmp_path / "page.html").read_text()


def test_a_model_that_needs_a_mask_asks_for_one(models, scans, tmp_path, predict):
    with pytest.raises(BusError, match="needs the lesion's mask"):
        predict(models.masks, Path(shutil.copy(scans[0], tmp_path)))
    table = load_model(models.masks).predict_files(models.sheet)
    assert table["probability"].notna().all()
    labels = pd.read_csv(models.sheet).set_index("file")["label"]
    assert table["label"].tolist() == [labels[f"images/{Path(file).name}"] for file in table["file"]]


def test_views_together_get_the_mean_of_their_logits(models, scans, predict):
    alone = predict(models.plain, *scans)["probability"]
    together = predict(models.plain, *scans, together=True)
    assert together[["probability", "views"]].to_numpy().tolist() == [[pytest.approx(expit(logit(alone).mean())), 3]]
    patients = pd.read_csv(models.sheet)["patient"].value_counts()
    assert sorted(predict(models.plain, models.sheet, together=True)["views"]) == sorted(patients)


def test_a_box_replaces_the_finder_and_masks_overwrite_nothing(models, scans, tmp_path, predict):
    (folder := tmp_path / "found").mkdir()
    (mine := folder / "scan-0001_found.png").write_text("mine")
    boxed = predict(models.finder, scans[0], box="10,20,70,60", save_masks=folder)
    assert boxed["probability"].item() != predict(models.finder, scans[0])["probability"].item()
    assert mine.read_text() == "mine"
    saved = Image.open(folder / "scan-0001_found-2.png")
    assert saved.size == Image.open(scans[0]).size
    assert saved.getbbox() == pytest.approx((10, 20, 70, 60), abs=3)

    for box, cause in {"10,20,700,60": "not inside", "70,20,10,60": "no area", "1,2,3": "four numbers"}.items():
        with pytest.raises(BusError, match=cause):
            predict(models.finder, scans[0], box=box)
    for options in ({"box": "10,20,70,60"}, {"save_masks": folder}):
        with pytest.raises(BusError, match="does not look for the lesion"):
            predict(models.plain, scans[0], **options)


def test_a_sheets_boxes_are_used_and_what_is_not_used_is_named(models, scans, tmp_path, predict):
    scan, boxes = scans[0], ["10,20,70,60", "30,30,90,80", "", "1,2,3"]
    mask = models.sheet.parent / pd.read_csv(models.sheet).set_index("file")["mask"][f"images/{scan.name}"]
    pd.DataFrame({"file": scan, "box": boxes, "mask": [mask, "", "", ""]}).to_csv(tmp_path / "new.csv", index=False)
    table, model = predict(models.finder, tmp_path / "new.csv"), load_model(models.finder)
    expected = [model.predict(scan, box=box or None).probability for box in boxes[:3]]
    assert table["probability"][:3].tolist() == pytest.approx(expected)
    assert len(set(expected)) == 3
    assert "new.csv, row 5: the box is not" in table["error"][3]
    assert "takes no mask" in table["remarks"][0]
    assert "takes no mask" in predict(models.finder, scan, mask=mask)["remarks"].item()
    assert "the sheet's box did not change" in predict(models.plain, tmp_path / "new.csv")["remarks"][1]
    outlined = load_model(models.masks).predict(scan, mask).probability
    assert predict(models.masks, tmp_path / "new.csv")["probability"][0] == pytest.approx(outlined)


def test_the_served_model_writes_valid_json_and_joins_views(models, scans):
    from base64 import b64encode

    served, model = mlflow.pyfunc.load_model(models.finder), load_model(models.finder)
    images = [b64encode(content).decode() for content in (*map(Path.read_bytes, scans), b"text")]
    extras = [{"lesion": 7}, {"lesion": 7}, {"box": "10,20,70,60"}, {}]
    request = {"dataframe_records": [{"image": image, **extra} for image, extra in zip(images, extras, strict=True)]}
    answer = invocations(json.dumps(request), "application/json", served, served.metadata.get_input_schema())
    rows = json.loads(answer.response, parse_constant=pytest.fail)["predictions"]

    together = model.combine(map(model.predict, scans[:2])).probability
    boxed = model.predict(scans[2], box=(10, 20, 70, 60)).probability
    assert [row["probability"] for row in rows] == pytest.approx([together, together, boxed, None], abs=1e-5)
    assert "Cannot read" in rows[3]["error"]


def test_a_model_with_a_column_asks_for_its_value(tracker, sheet, tmp_path, predict):
    table = pd.read_csv(sheet)
    table["file"] = [str(Path(sheet).parent / file) for file in table["file"]]
    table["age"] = 40 + 10 * (table["label"] == "malignant") + table.index % 25
    table[["file", "label", "patient", "age"]].to_csv(tmp_path / "labels.csv", index=False)
    study(tmp_path / "labels.csv", encoders=["hog+column:age"], heads=["linear"])
    uri, scan = promote(name=new_name()).uri, Path(table["file"][0])

    with pytest.raises(BusError, match="--value age=VALUE"):
        predict(uri, scan)
    young, old = (predict(uri, scan, value=f"age={age}")["probability"].item() for age in (40, 70))
    assert young < old
    assert [predict(uri, scan, value=f"age={age}")["remarks"].notna().item() for age in (50, 500)] == [False, True]
    table[["file", "age"]][:1].to_csv(tmp_path / "new.csv", index=False)
    assert predict(uri, tmp_path / "new.csv")["probability"].item() == young
    mixed = predict(uri, tmp_path / "new.csv", Path(table["file"][1]), value="age=70")["probability"].tolist()
    assert mixed == [young, predict(uri, Path(table["file"][1]), value="age=70")["probability"].item()]
    served = mlflow.pyfunc.load_model(uri).predict(pd.DataFrame({"image": [scan.read_bytes()], "age": [70]}))
    assert served["probability"].item() == pytest.approx(old)


@pytest.mark.parametrize(
    ("file", "name"), [("fold-1*", "head.network.bias"), ("backbone-*", "patch_embed.proj.weight")]
)
def test_a_model_whose_scores_have_changed_is_refused(models, file, name):
    with stored_model(models.finder) as (folder, *_):
        (path,) = folder.glob(file)
        state = {key: value.clone() for key, value in load_file(path).items()}
        noise = torch.randn(state[name].shape, generator=torch.Generator().manual_seed(0))
        save_file(state | {name: state[name] * (1 + 1e-5 * noise)}, path)
        Predictor(folder)
        save_file(state | {name: state[name] + 0.05 * noise}, path)
        with pytest.raises(BusError, match="stored score"):
            Predictor(folder)
        path.write_bytes(path.read_bytes()[:100])
        with pytest.raises(BusError):
            Predictor(folder)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(BusError, match="newer bus-graph"):
        Predictor(tmp_path)


def test_a_models_requirements_cover_what_its_code_may_import():
    graph = grimp.build_graph(
        "bus_core", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
    by_name = graph.find_descendants("bus_core.encoders") | graph.find_descendants("bus_core.heads")
    imported = set().union(*map(graph.find_upstream_modules, {"bus_core.model.served", *by_name}))
    packages = {module for module in imported if "." not in module} - {"bus_core", *sys.stdlib_module_names}
    packages -= {"boto3", "botocore", "pooch"}  # Imported only by the functions that fetch data or share a cache.
    installed_by = metadata.packages_distributions()
    names = {package: {name.lower().replace("_", "-") for name in installed_by[package]} for package in packages}
    assert [package for package in packages if not names[package] & set(REQUIREMENTS.split())] == []
