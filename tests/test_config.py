import numpy as np
import pytest
from sklearn.svm import SVC

from bus_core.config import PRESETS, StudyConfig, read_study
from bus_core.errors import BusError
from bus_core.heads.spec import resolve_heads, with_search


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "mine.yaml").write_text(text, encoding=encoding)
        return read_study(tmp_path / "mine.yaml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_write_it(read, tmp_path, encoding):
    (tmp_path / "scans").mkdir()
    config = read("data: scans\r\nencoders: mae, hog\r\nlabels: {0: benign, no: normal}\r\n", encoding)
    assert (config.name, config.data, config.encoders) == ("mine", [str(tmp_path / "scans")], ["mae", "hog"])
    assert config.labels == {"0": "benign", "no": "normal"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fold: 3", "`fold` is not a setting"),
        ("folds: many", r"`folds`.*integer.*'many'"),
        ("k: 3\nk: 5", "`k` is given twice"),
        ("heads: [{kind: gcn, setings: {}}]", "setings` is not a setting"),
        ("encoders: [mae", "not valid YAML"),
        ("", "holds no settings"),
    ],
)
def test_mistakes_in_a_file(read, text, message):
    with pytest.raises(BusError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("gat", "no head 'gat'"),
        ({"kind": "linear", "settings": {"k": 3}}, "no setting 'k'"),
        ({"kind": "gcn", "settings": {"dropout": 1}}, "less than 1"),
        ({"kind": "mlp", "contexts": ["joint"]}, "each scan alone"),
        ({"kind": "gcn", "settings": {"edge_filter": "leak"}}, "reads test labels"),
        ({"kind": "gcn", "search": {"space": {"edge_filter": ["leak"]}}}, "may not read test labels"),
        ({"kind": "gcn", "search": {"sampler": "grid"}}, "Give a list of values"),
    ],
)
def test_mistakes_in_a_head(head, message):
    with pytest.raises(BusError, match=message):
        resolve_heads(StudyConfig(heads=[head]), "mae")


def test_k_reaches_every_head_that_has_none_of_its_own():
    config = StudyConfig(k=3, heads=["gcn", "knn", {"kind": "gcn", "name": "wide", "settings": {"k": 20}}])
    assert [head.settings.k for head in resolve_heads(config, "mae")] == [3, 3, 20]


def test_tuning_adds_a_twin_beside_the_untuned_head():
    heads = resolve_heads(with_search(StudyConfig(), 9), "mae")
    assert [head.name for head in heads] == ["gcn", "linear", "mlp", "knn", "gcn-tuned"]
    assert set(heads[-1].search.space) == {"k", "width", "dropout", "edge_dropout", "learning_rate", "weight_decay"}


@pytest.mark.parametrize("name", PRESETS)
def test_presets_are_valid_and_only_one_leaks(name):
    config = read_study(name)
    heads = [head for encoder in config.encoders for head in resolve_heads(config, encoder)]
    assert any(head.leaks for head in heads) == (name == "clinical-features")


def test_from_python_paths_and_classes_are_taken_and_mistakes_are_bus_errors(tmp_path):
    from sklearn.svm import SVC

    study = StudyConfig(data=tmp_path, heads=[SVC, SVC(C=3), "linear"], scores=tmp_path / "readers.csv")
    assert (study.data, study.heads[0], study.heads[1].settings["C"]) == ([str(tmp_path)], "sklearn.svm:SVC", 3)
    for mistake, cause in (
        ({"fold": 3}, "fold"),
        ({"test_from": "01/02/2024"}, "year"),
        ({"classes": "aa"}, "classes"),
    ):
        with pytest.raises(BusError, match=cause):
            StudyConfig(**mistake)


def test_estimators_and_numpy_numbers_in_a_heads_settings_can_be_recorded():
    head = {"kind": "a:B", "settings": {"inner": SVC(C=2)}, "search": {"space": {"n": list(np.arange(2))}}}
    (recorded,) = StudyConfig(heads=[head]).model_dump(mode="json")["heads"]
    assert recorded["settings"] == {"inner": {"class": "sklearn.svm:SVC", "settings": {"C": 2}}}
    assert recorded["search"]["space"] == {"n": [0, 1]}
