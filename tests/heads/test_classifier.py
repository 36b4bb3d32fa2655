"""The contract that every head keeps, and each head against outside truth."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import conv1d, layer_norm
from torch_geometric.nn import CorrectAndSmooth, GCNConv, LabelPropagation

from bus_core.errors import BusError
from bus_core.evaluation.metrics import auc
from bus_core.formats.heads import upgrade_head_settings
from bus_core.graphs.construction import Graph, adjacency
from bus_core.heads import check_head
from bus_core.heads.builtin.ffn_gnn import ConvLstm
from bus_core.heads.builtin.linear import INVERSE_PENALTIES
from bus_core.heads.catalogue import HEADS
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.targets import UNLABELLED, Target

LABELS = torch.arange(120) % 2
X = torch.randn(120, 10, generator=torch.Generator().manual_seed(0)) + LABELS[:, None] * torch.linspace(-1, 1, 10)
TRAIN, VALIDATION, TEST = torch.arange(120).split([70, 20, 30])
FOLD = Embedded(X, [10], TRAIN, VALIDATION, LABELS.where(torch.arange(120) < 90, UNLABELLED))


def fitted(kind, fold=FOLD, context="single", **changes):
    torch.manual_seed(0)
    declared, values = HEADS[kind].settings, {"epochs": 25, "stop_on": "accuracy", **changes}
    settings = declared(**{name: value for name, value in values.items() if name in declared.model_fields})
    classifier = Classifier(kind, settings, fold.widths, fold.embeddings[fold.train], fold.target)
    classifier.fit(fold, context)
    return classifier


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", HEADS)
def test_built_in_heads_keep_the_contract_of_plug_ins(kind, classes):
    quick = {"epochs": 15, "threshold": 0.6, "balance": "sources"}
    check_head(kind, classes, **{name: quick[name] for name in quick.keys() & HEADS[kind].settings.model_fields})
    assert type(fitted(kind, epochs=1).network).Settings is HEADS[kind].settings


@pytest.mark.parametrize("kind", HEADS)
def test_the_gradient_says_how_a_small_step_moves_the_logit(kind):
    classifier, labels = fitted(kind, epochs=5), torch.ones(len(TEST), dtype=torch.long)
    gradient = classifier.gradient(X[TEST], labels)
    assert (gradient is None) == (kind in ("knn", "label-propagation", "correct-and-smooth"))
    if gradient is not None:
        step = 1e-3 * gradient / gradient.norm(dim=1, keepdim=True)
        before, after = (torch.from_numpy(classifier.predict(x)).logit() for x in (X[TEST], X[TEST] + step))
        assert ((after - before) / (gradient * step).sum(1)).median() == pytest.approx(1, abs=0.05)
        torch.testing.assert_close(classifier.gradient_in(FOLD, TEST, 1 - labels), -gradient)


def test_format_1_settings_are_read():
    stored = {"graph": "cosine", "k": 3, "threshold": None, "scaled": True, "edge_filter": "none", "width": 8}
    stored |= {"layers": 3, "activation": "elu", "combination": "convlstm", "dropout": 0.5, "edge_dropout": 0.2}
    stored |= {"optimiser": "adam", "learning_rate": 1e-3, "weight_decay": 0, "batch_size": None}
    stored |= {"epochs": 2, "patience": 50}
    classifier = fitted("gated-gnn", k=3)
    state = classifier.state_dict()
    assert [name.removeprefix("network.") for name in state][6:] == ["weight", "bias", "labels", "gate"]
    del state["unlabelled"], state["edge_weights"]
    restored = Classifier.restore("gated-gnn", upgrade_head_settings("gated-gnn", stored), [10], state)
    np.testing.assert_array_equal(restored.predict(X[TEST]), classifier.predict(X[TEST]))
    for kind in ("gcn", "ffn-gnn", "gated-gnn", "linear", "mlp", "knn"):
        head = HEADS[kind]
        expected = {
            name: value
            for name, value in (stored | {"stop_on": "accuracy"}).items()
            if name in head.settings.model_fields
        }
        assert upgrade_head_settings(kind, stored) == expected
        assert upgrade_head_settings(kind, today := head.settings().model_dump()) == today


@pytest.mark.parametrize("kind", HEADS)
def test_only_a_head_with_neighbours_needs_the_training_embeddings(kind):
    classifier = fitted(kind, epochs=1)
    state = {name: value for name, value in classifier.state_dict().items() if name != "reference"}
    restore = partial(Classifier.restore, kind, classifier.settings.model_dump(), [10], state)
    if kind in ("linear", "mlp"):
        np.testing.assert_array_equal(restore().predict(X[TEST]), classifier.predict(X[TEST]))
    else:
        with pytest.raises(BusError, match="embeddings of its training scans"):
            restore()


def test_with_three_classes_linear_and_knn_are_scikit_learns():
    labels = torch.arange(120) % 3
    x = X + torch.eye(10)[labels]
    fold = Embedded(x, [10], TRAIN, VALIDATION, labels, target=Target(("a", "b", "c")))
    linear, knn = fitted("linear", fold, inverse_penalty=0.1), fitted("knn", fold)
    z = linear.standardise(x)
    regression, votes = (
        theirs.fit(z[TRAIN], labels[TRAIN]).predict_proba(z[TEST])
        for theirs in (LogisticRegression(C=0.1), KNeighborsClassifier(7, metric="cosine"))
    )
    np.testing.assert_allclose(linear.predict(x[TEST]), regression, atol=5e-3)
    np.testing.assert_allclose(knn.predict(x[TEST]), (7 * votes + 0.5) / 8.5, atol=1e-6)


def test_balance_and_variants_are_a_weighted_regression_on_all_copies():
    from sklearn.metrics import log_loss
    from sklearn.utils.class_weight import compute_sample_weight

    sources = (torch.arange(120) % 7 < 2).long()
    variants = X + torch.randn(3, 120, 10, generator=torch.Generator().manual_seed(1))
    fold = replace(FOLD, embeddings=variants.mean(0), sources=sources, variants=variants)
    classifier = fitted("linear", fold, balance="sources")
    cells = (2 * sources + LABELS).numpy()
    by_cell = dict(zip(cells[TRAIN], compute_sample_weight("balanced", cells[TRAIN]), strict=True))
    weights = np.array([by_cell[cell] for cell in cells])
    z, copies = classifier.standardise(fold.embeddings), classifier.standardise(variants[:, TRAIN]).flatten(0, 1)
    regressions = [
        LogisticRegression(C=c).fit(copies, LABELS[TRAIN].repeat(3), np.tile(weights[TRAIN], 3) / 3)
        for c in INVERSE_PENALTIES
    ]
    losses = [
        log_loss(LABELS[VALIDATION], r.predict_proba(z[VALIDATION]), sample_weight=weights[VALIDATION])
        for r in regressions
    ]
    expected = regressions[np.argmin(losses)].predict_proba(z[TEST])[:, 1]
    np.testing.assert_allclose(classifier.predict(fold.embeddings[TEST]), expected, atol=5e-3)


@pytest.mark.parametrize("kind", ["linear", "gated-gnn"])
def test_balance_keeps_a_head_from_taking_the_source_for_the_class(kind):
    rows = torch.arange(400)
    sources = rows % 2
    labels = torch.where(rows % 10 < 2, 1 - sources, sources)
    x = torch.randn(400, 6, generator=torch.Generator().manual_seed(0)) + 3 * sources[:, None] * torch.linspace(
        -1, 1, 6
    )
    fold = Embedded(x, [6], rows[:300], rows[300:], labels, sources)
    scores = {balance: fitted(kind, fold, balance=balance).predict(x[300:]) for balance in ("none", "sources")}
    gaps = {balance: values[1::2].mean() - values[::2].mean() for balance, values in scores.items()}
    assert gaps["none"] > 0.4
    assert abs(gaps["sources"]) < 0.1


@pytest.mark.parametrize("kind", HEADS)
def test_test_scans_have_no_say_in_training(kind):
    other = replace(FOLD, embeddings=torch.cat([X[:90], 100 * X[90:]]))
    torch.testing.assert_close(fitted(kind, epochs=3).state_dict(), fitted(kind, other, epochs=3).state_dict())


def test_the_scaler_is_scikit_learns_and_survives_a_constant_feature():
    x = torch.cat([X, torch.ones(120, 1)], 1)
    ours = fitted("knn", replace(FOLD, embeddings=x, widths=[11])).standardise(x[TEST])
    np.testing.assert_allclose(ours, StandardScaler().fit(x[TRAIN]).transform(x[TEST]), atol=1e-5)


def test_knn_is_scikit_learns():
    classifier = fitted("knn")
    z = classifier.standardise(X)
    theirs = KNeighborsClassifier(7, metric="cosine").fit(z[TRAIN], LABELS[TRAIN]).predict_proba(z[TEST])[:, 1]
    np.testing.assert_allclose(classifier.predict(X[TEST]), (7 * theirs + 0.5) / 8, atol=1e-6)


def test_linear_is_the_regression_with_the_least_validation_loss():
    from sklearn.metrics import log_loss

    classifier = fitted("linear")
    z = classifier.standardise(X).numpy()
    regressions = [LogisticRegression(C=c).fit(z[TRAIN], LABELS[TRAIN]) for c in INVERSE_PENALTIES]
    best = min(regressions, key=lambda r: log_loss(LABELS[VALIDATION], r.predict_proba(z[VALIDATION])))
    np.testing.assert_allclose(classifier.predict(X[TEST]), best.predict_proba(z[TEST])[:, 1], atol=5e-3)


def test_adjacency_is_pygs():
    graph = Graph(5, torch.tensor([[0, 0, 1], [1, 2, 3]]), torch.tensor([1, 0.5, 3]))
    convolution = GCNConv(10, 4, bias=False)
    expected = convolution(X[:5], graph.messages(), graph.message_weights())
    torch.testing.assert_close(adjacency(*graph.normalised(loops=True), 5) @ convolution.lin(X[:5]), expected)


def by_the_equations(network, x, edges):
    a = torch.eye(len(x))
    a[edges[0], edges[1]] = a[edges[1], edges[0]] = 1
    a = a / a.sum(0).sqrt() / a.sum(1, keepdim=True).sqrt()
    norm, _, _, output = network.output
    hidden = layer_norm(a @ (x @ network.input.weight.T + network.input.bias), (256,), norm.weight, norm.bias).relu()
    return (hidden @ output.weight.T + output.bias).softmax(1)[:, 1].detach()


def test_gcn_follows_the_equations_in_the_split_context():
    classifier = fitted("gcn", context="split")
    scores = classifier.score(FOLD, TEST, "split")
    assert scores.edges.min() >= 90
    expected = by_the_equations(classifier.network, classifier.standardise(X[TEST]), scores.edges - 90)
    np.testing.assert_allclose(scores.probabilities, expected, atol=1e-5)


def test_a_single_scan_scores_as_if_it_alone_joined_the_training_graph():
    classifier = fitted("gcn")
    scores = classifier.score(FOLD, TEST[:1], "single")
    edges = np.hstack([classifier.edges, np.minimum(scores.edges, 70)])
    expected = by_the_equations(classifier.network, classifier.standardise(X[[*TRAIN, TEST[0]]]), edges)
    assert scores.probabilities[0] == pytest.approx(expected[-1].item(), abs=1e-5)


def test_conv_lstm_convolves():
    lstm, steps = ConvLstm(), [X[:4], X[4:8]]
    state = cell = torch.zeros(4, 10)
    for step in steps:
        gates = conv1d(torch.stack([step, state], 1), lstm.gates.weight, lstm.gates.bias, padding=1)
        entry, forget, exit_, candidate = gates.unbind(1)
        cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.tanh()
        state = exit_.sigmoid() * cell.tanh()
    torch.testing.assert_close(lstm(steps), state)


@pytest.mark.parametrize("combination", ["concat", "convlstm"])
def test_ffn_gnn_has_nine_blocks_and_copes_without_edges(combination):
    classifier = fitted("ffn-gnn", context="joint", threshold=1, combination=combination)
    assert sum(isinstance(module, torch.nn.BatchNorm1d) for module in classifier.modules()) == 9
    scores = classifier.score(FOLD, TEST, "joint")
    assert scores.edges.size == 0
    assert auc(LABELS[TEST], scores.probabilities) > 0.75


def test_joint_scores_do_not_depend_on_the_order_of_rows():
    order = torch.cat([torch.arange(90), TEST.flip(0)])
    one, other = (
        fitted("ffn-gnn", fold, "joint", threshold=0.5, dropout=0, epochs=2).score(fold, TEST, "joint").probabilities
        for fold in (FOLD, replace(FOLD, embeddings=X[order]))
    )
    np.testing.assert_allclose(one, other[::-1], atol=2e-3)


def test_the_gate_opens_where_only_neighbours_know():
    crossed = ((X[:, 0] > X[:, 0].median()) ^ (X[:, 4] > X[:, 4].median())).long()
    fold = Embedded(X[:, [0, 4]], [2], TRAIN, VALIDATION, crossed)
    gated, linear = (fitted(kind, fold) for kind in ("gated-gnn", "linear"))
    assert gated.network.gate > 0.2
    scores = [auc(crossed[TEST], head.predict(fold.embeddings[TEST])) for head in (gated, linear)]
    assert scores[0] > scores[1] + 0.2


def test_with_balanced_sources_the_gate_does_not_trust_neighbours_that_only_know_their_own_source():
    sources = (X[:, 0] > X[:, 0].median()).long()
    crossed = sources ^ (X[:, 4] > X[:, 4].median()).long()
    fold = Embedded(X[:, [0, 4]], [2], TRAIN, VALIDATION, crossed, sources)
    assert fitted("gated-gnn", fold).network.gate > 0.2
    assert fitted("gated-gnn", fold, balance="sources").network.gate == 0


@pytest.mark.parametrize("kind", ["label-propagation", "correct-and-smooth"])
def test_propagation_in_the_joint_graph_is_pygs(kind):
    classifier = fitted(kind, context="joint", alpha=0.7, inverse_penalty=0.1)
    edges = torch.tensor(classifier.training_graph(FOLD)[0])
    edges = torch.cat([edges, edges.flip(0)], 1)
    if kind == "label-propagation":
        scores = LabelPropagation(20, 0.7)(LABELS, edges, TRAIN)
    else:
        z = classifier.standardise(X)
        probe = torch.tensor(LogisticRegression(C=0.1).fit(z[TRAIN], LABELS[TRAIN]).predict_proba(z)).float()
        scores = CorrectAndSmooth(20, 0.7, 20, 0.7)(probe, LABELS[TRAIN], TRAIN, edges)
    expected = scores[TEST, 1] / scores[TEST].sum(1)
    np.testing.assert_allclose(classifier.score(FOLD, TEST, "joint").probabilities, expected, atol=5e-3)


@pytest.mark.parametrize("context", ["joint", "single"])
def test_scans_without_a_label_carry_two_labels_along_two_moons(context):
    from sklearn.datasets import make_moons

    points, labels = make_moons(400, noise=0.04, random_state=0)
    x, rows = RBFSampler(gamma=8, n_components=300, random_state=0).fit_transform(points), torch.arange(400)
    train = torch.tensor([labels.argmin(), labels.argmax()])
    others = rows[~torch.isin(rows, train)]
    known = torch.tensor(labels).where(torch.isin(rows, torch.cat([train, others[:20]])), UNLABELLED)
    fold = Embedded(torch.tensor(x).float(), [300], train, others[:20], known, unlabelled=others[80:])
    settings = {"scaled": False, "alpha": 0.99, "steps": 100}
    classifier = fitted("label-propagation", fold, context, **settings)
    scores = classifier.score(fold, others[20:80], context).probabilities
    assert auc(labels[others[20:80]], scores) > 0.99
    assert auc(labels[others[20:80]], fitted("linear", fold).predict(fold.embeddings[others[20:80]])) < 0.9
    if context == "single":
        restored = Classifier.restore(classifier.kind, settings, [300], classifier.state_dict())
        np.testing.assert_array_equal(restored.predict(fold.embeddings[others[20:80]]), scores)
