import pytest
import torch

from bus_core.errors import BusError
from bus_core.heads.training import Training

LABELS = torch.tensor([1, 1])


def run(validation_logits, patience, stop_on="accuracy", labels=LABELS):
    """The weight grows by 0.5 each epoch, so it tells which epoch was kept."""
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    script = iter(validation_logits)

    def batches():
        yield torch.cat([torch.zeros(1, 1), network.weight - network.weight.detach()], 1), LABELS[:1]

    def validate():
        return torch.tensor([[0.0, logit] for logit in next(script)]), labels

    optimiser = torch.optim.SGD(network.parameters(), lr=1)
    curve = Training(network, optimiser, patience, stop_on).run(batches, validate, range(len(validation_logits)))
    return len(curve), round(network.weight.item() * 2)


def test_stops_after_its_patience_and_returns_to_the_best_epoch():
    assert run([(-1, -1), (1, 1), (9, -0.01), (1, -1), (5, 5)], patience=2) == (4, 2)


def test_the_lower_loss_breaks_a_tie_in_accuracy():
    assert run([(1, 1), (3, 3), (2, 2)], patience=5) == (3, 2)


def test_divergence_is_an_error():
    with pytest.raises(BusError, match="diverged"):
        run([(float("nan"), 0)], patience=1)


def test_with_a_rare_class_auc_keeps_the_epoch_that_ranks_it_first():
    labels = torch.tensor([1] + [0] * 19)
    script = [[-3] + [-2] * 19, [1, 0.5, 0.5] + [-2] * 17]
    assert run(script, 5, "accuracy", labels) == (2, 1)
    assert run(script, 5, "auc", labels) == (2, 2)


@pytest.mark.parametrize("labels", [[0, 1], [1, 1]])
def test_the_lower_loss_decides_where_aucs_tie_or_are_undefined(labels):
    assert run([(0, 1), (0, 3), (0, 2)], 5, "auc", torch.tensor(labels)) == (3, 2)
