"""Embeddings and suggestions for scans without a label."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from skimage.feature import hog

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort, read_cohort
from bus_core.data.demo import write_clip
from bus_core.encoders.inputs.pictures import whole
from bus_core.encoders.unlabelled import embed, spread_over, suggest
from bus_core.errors import BusError
from tests.encoders.fitting import Fitted

OPTIONS = DataOptions()


@pytest.fixture
def rows(sheet):
    rows = pd.read_csv(sheet)[["file", "label", "patient"]]
    return rows.assign(file=[str(Path(sheet).parent / file) for file in rows["file"]])


@pytest.fixture
def pool(rows, tmp_path):
    rows.drop(columns="label").to_csv(tmp_path / "pool.csv", index=False)
    return tmp_path / "pool.csv"


@pytest.mark.parametrize("name", ["table.csv", "more/table.parquet"])
def test_a_table_made_without_labels_gives_a_study_the_frozen_embeddings(sheet, pool, tiny_vit, tmp_path, name):
    assert "48 embeddings" in embed(pool, f"{tiny_vit}@size=64", tmp_path / name, OPTIONS)
    expected = Fitted(sheet, f"{tiny_vit}@frozen@size=64").values
    np.testing.assert_allclose(Fitted(sheet, f"table:{tmp_path / name}").values, expected, atol=1e-5)


def test_a_clip_gets_the_mean_of_its_frames_and_a_copy_gets_a_row(sheet, tmp_path):
    scans, folder = load_cohort(sheet).scans, tmp_path / "pool"
    folder.mkdir()
    write_clip(folder / "sweep.mp4", [scan.pixels()[:96, :96] for scan in scans[:6]])
    for name in ("=1.png", "copy.png"):
        shutil.copy(scans[9].file, folder / name)
    embed(folder, "hog", folder / "table.csv", OPTIONS)
    table = pd.read_csv(folder / "table.csv", index_col="file")
    assert sorted(table.index) == ["./=1.png", "copy.png", "sweep.mp4"]

    frames = [scan for scan in read_cohort(folder, OPTIONS, need_labels=False).unlabelled if scan.clip]
    assert len(frames) == 6
    expected = np.mean([hog(whole(frame.pixels()), 9, (16, 16), (2, 2)) for frame in frames], 0)
    np.testing.assert_allclose(table.loc["sweep.mp4"], expected, atol=1e-6)
    with pytest.raises(BusError, match="needs masks"):
        embed(folder, "clinical", folder / "table.csv", OPTIONS)


@pytest.mark.parametrize(
    ("encoder", "name", "message"),
    [
        ("{}@found", "table.csv", "learns from a study's training scans"),
        ("hog+column:patient", "table.csv", "reads a sheet"),
        ("cnn", "table.csv", "no pretrained weights"),
        ("hog", "table.npy", "must end in"),
    ],
)
def test_what_cannot_be_embedded_is_refused(pool, tiny_vit, tmp_path, encoder, name, message):
    with pytest.raises(BusError, match=message):
        embed(pool, encoder.format(tiny_vit), tmp_path / name, OPTIONS)
    assert not (tmp_path / name).exists()


def test_the_suggested_sheet_is_filled_in_and_read_back_with_the_rest(rows, pool, tmp_path):
    first, rest = tmp_path / "work/first.csv", tmp_path / "work/first-rest.csv"
    assert f"bus run --data {first},{rest}`" in suggest(pool, 30, first, OPTIONS, "hog")
    chosen = pd.read_csv(first)
    assert (len(chosen), chosen["patient"].nunique(), chosen["label"].count()) == (30, 30, 0)

    truth = rows.set_index("file")["label"]
    chosen.assign(label=[truth[str((first.parent / file).resolve())] for file in chosen["file"]]).to_csv(
        first, index=False
    )
    cohort = load_cohort([first, rest])
    assert (len(cohort.scans), len(cohort.unlabelled), len(cohort.facts.sources)) == (30, 18, 1)
    other_views = pd.read_csv(rest)["patient"].isin(chosen["patient"]).sum()
    assert sum(bool(scan.identity.linked) for scan in cohort.unlabelled) == other_views > 0

    # A second round keeps the labels, in the sheet of the rest and in the sheet that was in the way.
    filled = first.read_bytes()
    suggest([first, rest], 5, first, OPTIONS, "hog")
    assert (tmp_path / "work/first.kept-1.csv").read_bytes() == filled
    assert pd.read_csv(rest)["label"].count() == 30
    assert not set(pd.read_csv(first)["file"]) & set(chosen["file"])


@pytest.mark.parametrize("count", [0, 48])
def test_there_are_no_more_suggestions_than_groups(rows, pool, tmp_path, count):
    with pytest.raises(BusError, match=f"--count from 1 to {rows['patient'].nunique()}"):
        suggest(pool, count, tmp_path / "first.csv", OPTIONS, "hog")


def test_suggestions_reach_small_clusters_and_skip_labelled_ones():
    cluster = np.repeat(range(4), [60, 10, 5, 5])
    points = 10 * np.eye(8)[cluster] + np.random.default_rng(0).normal(size=(80, 8)) * np.repeat([1, 0], 4)
    groups, nobody = np.arange(80), np.zeros(80, bool)
    assert sorted(cluster[spread_over(points, groups, 4, nobody)]) == [0, 1, 2, 3]
    assert sorted(cluster[spread_over(points, groups, 3, groups == 0)]) == [1, 2, 3]
    assert sorted(groups[spread_over(points, groups % 4, 4, nobody)] % 4) == [0, 1, 2, 3]


def test_the_suggested_sheets_do_not_hide_a_split_that_was_not_read(rows, pool, tmp_path):
    (tmp_path / "test.txt").write_text(rows["file"][0])
    suggest(pool, 3, tmp_path / "first.csv", OPTIONS, "hog")
    assert set(pd.read_csv(tmp_path / "first-rest.csv")["split"]) == {"unclear"}
