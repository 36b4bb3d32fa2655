"""Heads from outside: the example, scikit-learn's classifiers, and the mistakes that their authors make."""

import importlib
import json
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler
from sklearn.svm import SVC
from torch import nn
from torch_geometric.nn import GCNConv

from bus_core.config import StudyConfig
from bus_core.errors import BusError
from bus_core.evaluation.metrics import auc
from bus_core.heads import GraphSettings, Head, Settings, TrainingSettings, check_head
from bus_core.heads.catalogue import HEADS
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import check_promotable, resolve_heads, with_search
from bus_core.heads.trainer import Trainer
from bus_core.study.tuning import Tuner
from bus_core.targets import UNLABELLED
from bus_core.utils.estimators import estimator_settings
from bus_core.utils.plugins import name_of
from tests.support import ROOT, config

LABELS = torch.arange(120) % 2
X = torch.randn(120, 10, generator=torch.Generator().manual_seed(0)) + LABELS[:, None] * torch.linspace(-1, 1, 10)
TRAIN, VALIDATION, TEST = torch.arange(120).split([70, 20, 30])
FOLD = Embedded(X, [10], TRAIN, VALIDATION, LABELS.where(torch.arange(120) < 90, UNLABELLED))
GAT = (ROOT / "examples/gat.py").read_text()


@pytest.fixture
def write_gat(tmp_path, monkeypatch):
    """Puts the example, perhaps with a change, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        (tmp_path / "gat.py").write_text(GAT.replace(old, new))
        sys.modules.pop("gat", None)
        importlib.invalidate_caches()

    write()
    yield write
    sys.modules.pop("gat", None)


def specs(*heads):
    return resolve_heads(StudyConfig(heads=list(heads)), "mae")


def given(estimator):
    return {"kind": name_of(type(estimator)), "settings": estimator_settings(estimator)}


def trained(head, seed=0):
    return Trainer(FOLD, seed).train(specs(head)[0], "single")[0]


class Small(Head):
    class Settings(TrainingSettings, GraphSettings):
        epochs: int = 10
        learning_rate: float = 0.1

    def __init__(self, settings, widths):
        super().__init__(settings, widths)
        self.layer = GCNConv(-1, 2)

    def forward(self, batch):
        return self.layer(batch.x, batch.edge_index)[batch.rows]


class Centroids(Head):
    Settings = Settings

    def __init__(self, settings, widths):
        super().__init__(settings, widths)
        self.register_buffer("centres", torch.zeros(0))

    def fit(self, data):
        x = data.train.x[data.train.rows]
        self.centres = torch.stack([x[data.train_labels == label].mean(0) for label in (0, 1)])

    def forward(self, batch):
        return -torch.cdist(batch.x[batch.rows], self.centres)


class Normalising(Small):
    def forward(self, batch):
        return self.layer(batch.x - batch.x.mean(0), batch.edge_index)[batch.rows]


class AllNodes(Small):
    def forward(self, batch):
        return self.layer(batch.x, batch.edge_index)


class Failing(Small):
    def forward(self, batch):
        return batch.y


class Forgetting(Centroids):
    shift = 0

    def fit(self, data):
        super().fit(data)
        self.shift = torch.tensor([0, 1])

    def forward(self, batch):
        return super().forward(batch) + self.shift


class Unseeded(Centroids):
    def fit(self, data):
        super().fit(data)
        self.centres += torch.tensor(np.random.default_rng().normal(size=(2, 16))).float()


class Reversed(Centroids):
    def forward(self, batch):
        return -super().forward(batch)


def test_the_example_keeps_the_contract_and_can_be_tuned(write_gat):
    check_head("gat:Gat", epochs=20)
    study = with_search(StudyConfig(k=3, heads=[{"kind": "gat:Gat", "settings": {"epochs": 2}}]), 2)
    plain, tuned = resolve_heads(study, "mae")
    assert (plain.name, tuned.name, plain.settings.k) == ("gat:Gat", "gat:Gat-tuned", 3)
    assert plain.description == "one graph attention layer with a skip connection (the plug-in gat:Gat)"
    assert Tuner(tuned, Trainer(FOLD, 0), "key").run().settings.width in (8, 16, 32)


@pytest.mark.parametrize("head", [Small, Centroids, "sklearn.svm:LinearSVC", RandomForestClassifier(10)])
def test_good_heads_pass_the_checks(head):
    assert check_head(head) is None


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (Normalising, "another score alone"),
        (AllNodes, r"a logit for each of `batch\.rows`"),
        (Failing, r"Failing failed in forward, line \d+, with AttributeError"),
        (Forgetting, "other scores when it is restored"),
        (Unseeded, "with the same seed"),
        (Reversed, "on an easy task"),
        (nn.Linear, r"Derive it from `bus_core\.heads\.Head`"),
    ],
)
def test_faulty_heads_are_told_why(head, message):
    with pytest.raises(BusError, match=message):
        check_head(head)


def test_scikit_learns_classifiers_take_three_classes_and_a_head_with_two_logits_is_told_why_not():
    for head in ("sklearn.svm:SVC", RandomForestClassifier(10)):
        check_head(head, class_count=3)
    for head, message in (
        (Small, "class_count"),
        (Centroids, "class_count"),
        (SVC(decision_function_shape="ovo"), "ovr"),
    ):
        with pytest.raises(BusError, match=message):
            check_head(head, class_count=3)


def test_a_head_that_ignores_its_graph_is_reported_without_edges():
    class Alone(Small):
        def forward(self, batch):
            return self.layer(batch.x, torch.empty(2, 0, dtype=torch.long))[batch.rows]

    edges = [trained(name_of(head)).score(FOLD, TEST, "single").edges.shape[1] for head in (Small, Alone)]
    assert edges == [7 * len(TEST), 0]
    assert [trained(name_of(head)).uses_neighbours for head in (Small, Alone)] == [True, False]
    assert trained("knn").uses_neighbours


def test_a_job_refuses_single_scores_that_depend_on_other_scans(sheet):
    from bus_core.results.rows import PredictionRow
    from bus_core.study.job import _train_head
    from bus_core.study.plan import make_plan

    job = make_plan(config(sheet, heads=[name_of(Small), name_of(Normalising)])).jobs[0]
    labels = torch.tensor(job.scans["label"].to_numpy())
    rows = (torch.tensor(rows) for rows in (job.fold.train, job.fold.validation))
    trainer = Trainer(Embedded(X[: len(labels)], [10], *rows, labels), 0)
    outcome = _train_head(job, job.heads[0], trainer, {})
    assert len(outcome.of(PredictionRow)) == len(job.fold.validation) + len(job.fold.test)
    with pytest.raises(BusError, match="another score alone"):
        _train_head(job, job.heads[1], trainer, {})


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(10, random_state=3),
        make_pipeline(MinMaxScaler((-1, 1)), LogisticRegression(C=np.float64(0.5), class_weight={0: 1, 1: 4})),
    ],
)
def test_a_classifier_scores_as_in_scikit_learn_also_when_restored_from_plain_data(estimator):
    classifier = trained(given(estimator))
    z = classifier.standardise(X).double().numpy()
    expected = estimator.fit(z[TRAIN], LABELS[TRAIN]).predict_proba(z[TEST])[:, 1]
    stored = json.loads(classifier.settings.model_dump_json())
    for head in (classifier, Classifier.restore(classifier.kind, stored, [10], classifier.state_dict())):
        np.testing.assert_allclose(head.predict(X[TEST]), expected, atol=1e-12)


def test_margins_keep_their_order_and_their_sign():
    classifier = trained(given(Perceptron(eta0=100, random_state=0)))
    margins = classifier.network.estimator.decision_function(classifier.standardise(X[TEST]).double().numpy())
    scores = classifier.predict(X[TEST])
    assert auc(LABELS[TEST], scores) == auc(LABELS[TEST], margins)
    assert (len(set(scores)), list(scores > 0.5)) == (30, list(margins > 0))


def test_a_classifier_takes_the_studys_seed():
    first, again, other = (trained(given(RandomForestClassifier(5)), seed).predict(X[TEST]) for seed in (1, 1, 2))
    assert list(first) == list(again) != list(other)


def test_a_classifiers_settings_are_searched_from_its_defaults():
    space = {"C": {"low": 0.1, "high": 10.0}, "gamma": {"low": 0.01, "high": 1.0}, "kernel": ["rbf", "linear"]}
    tuner = Tuner(specs({"kind": "sklearn.svm:SVC", "search": {"trials": 3, "space": space}})[0], Trainer(FOLD, 0), "")
    tuner.run()
    assert tuner.trial_rows()[0].params == {"C": 1.0, "gamma": "scale", "kernel": "rbf"}
    assert [row.state for row in tuner.trial_rows()] == ["complete"] * 3


def test_names_are_readable_and_distinct():
    heads = specs("LINEAR", name_of(Small), given(SVC()), given(SVC(C=10)), given(Perceptron()), given(Perceptron()))
    names = ["linear", "Small", "sklearn.svm:SVC", "sklearn.svm:SVC(C=10)", "sklearn.linear_model:Perceptron"]
    assert [head.name.removeprefix(f"{__name__}:") for head in heads] == names


def test_a_heads_key_follows_its_own_code_only(write_gat):
    def keys():
        return [head.key for head in specs("gat:Gat", "linear", "sklearn.svm:SVC")]

    before = keys()
    write_gat("# What", "# This is what")
    assert keys() == before
    write_gat("nn.ELU", "nn.ReLU")
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [False, True, True]


@pytest.mark.parametrize(
    ("file", "old", "new", "retrained"),
    [
        (
            "heads/builtin/linear.py",
            "OVERFITTED = 1.1",
            "OVERFITTED = 1.2",
            {"linear", "gated-gnn", "correct-and-smooth"},
        ),
        ("heads/catalogue.py", "GraphSettings(k=self.k)", "GraphSettings(k=self.k + 1)", {"gated-gnn"}),
        ("graphs/construction.py", "1e-6", "1e-7", set(HEADS)),
        ("evaluation/metrics.py", "import math", "import math, os", set(HEADS)),
    ],
)
def test_an_edit_retrains_only_the_heads_that_run_the_code(tmp_path, file, old, new, retrained):
    code = (
        "from bus_core.config import StudyConfig; from bus_core.heads.spec import HEADS, resolve_heads;"
        "print(*(f'{head.name}={head.key}' for head in resolve_heads(StudyConfig(heads=list(HEADS)), '')))"
    )
    copy = shutil.copytree(ROOT / "bus_core", tmp_path / "bus_core") / file
    copy.write_text(copy.read_text().replace(old, new))
    edited = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert {head.name for head in specs(*HEADS) if f"{head.name}={head.key}" not in edited} == retrained


def test_a_worker_with_other_code_refuses(write_gat):
    sent = pickle.dumps(specs("gat:Gat")[0])
    write_gat("nn.ELU", "nn.ReLU")
    with pytest.raises(BusError, match="other code"):
        Trainer(FOLD, 0).train(pickle.loads(sent), "single")


def test_weights_of_another_version_of_the_class_are_refused(write_gat):
    classifier = trained({"kind": "gat:Gat", "settings": {"epochs": 1}})
    write_gat("residual=True", "residual=False")
    with pytest.raises(BusError, match="do not fit the head gat:Gat"):
        Classifier.restore("gat:Gat", classifier.settings.model_dump(), [10], classifier.state_dict())


def test_only_importable_classes_can_be_promoted():
    class Local(SVC):
        pass

    check_promotable(**given(SVC()))
    for estimator in (Local(), make_pipeline(Local())):
        with pytest.raises(BusError, match=r"Local was defined in .* a function"):
            check_promotable(**given(estimator))


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ({"kind": "gat:Gat", "settings": {"edge_filter": "leak"}, "experiment": "x"}, "reads test labels"),
        ({"kind": "gcn", "settings": {"edge_filter": "leak"}}, "reads test labels"),
        ({"kind": "gat:Gat", "settings": {"depth": 2}}, "no setting 'depth'"),
        ({"kind": "gat:Gat", "settings": {"width": "wide"}}, "`width`.*integer"),
        ({"kind": "sklearn.svm:SVC", "settings": {"c": 1}}, "'c'.* It has: C, kernel"),
        ({"kind": "sklearn.svm:SVC", "search": {"space": {"C": [1, -1]}}}, "'C' parameter"),
        ({"kind": "sklearn.svm:SVC", "settings": {"kernel": {"class": "pathlib:Path"}}}, "not a scikit-learn"),
        ({"kind": "sklearn.svm:SVC", "settings": {"kernel": FunctionTransformer(np.exp)}}, "cannot be stored"),
        ({"kind": "sklearn.svm:SVC", "contexts": ["joint"]}, "each scan alone"),
        ("sklearn.svm:SVR", "gives no scores"),
    ],
)
def test_mistakes_are_found_before_any_training(write_gat, head, message):
    with pytest.raises(BusError, match=message):
        specs(head)


def test_a_side_experiment_may_leak_in_a_study_of_any_name():
    assert specs({"kind": "gcn", "settings": {"edge_filter": "leak"}, "experiment": "x"})[0].leaks


def test_built_in_heads_are_planned_without_pytorch():
    code = (
        "import sys; from bus_core.config import StudyConfig; from bus_core.heads.spec import resolve_heads;"
        "[(h.key, h.description, h.leaks) for h in resolve_heads(StudyConfig(), '')]; print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


def test_the_heads_in_the_manual_work(write_gat):
    page = (ROOT / "docs/how-to/your-own-method.md").read_text()
    gat, nearest_mean, check = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:3]
    assert gat in GAT
    cells = {"__name__": "__main__"}
    exec(nearest_mean + check, cells)
    check_head(cells["NearestMean"])


def test_a_message_passing_layer_keeps_its_key_once_it_is_used(write_gat):
    layer = "class Mine(GATConv):\n    def message(self, x_j, alpha):\n        return x_j * alpha[..., None]\n\n\n"
    write_gat("class Gat(Head):", f"{layer}GATConv = Mine\n\n\nclass Gat(Head):")
    head = {"kind": "gat:Gat", "settings": {"epochs": 1}}
    before = specs(head)[0].key
    assert "propagate" in vars(type(trained(head).network.attention))
    assert specs(head)[0].key == before
