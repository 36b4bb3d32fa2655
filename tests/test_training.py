import pytest
import torch

from bus_core.errors import BusError
from bus_core.utils.training import train

LABELS = torch.tensor([1, 1])


def run(validation_logits, patience):
    """The weight grows by 0.5 each epoch, so it tells which epoch was kept."""
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    script = iter(validation_logits)

    def batches():
        yield torch.cat([torch.zeros(1, 1), network.weight - network.weight.detach()], 1), LABELS[:1]

    def validate():
        return torch.tensor([[0.0, logit] for logit in next(script)]), LABELS

    optimiser = torch.optim.SGD(network.parameters(), lr=1)
    curve = train(network, optimiser, batches, validate, range(len(validation_logits)), patience)
    return len(curve), round(network.weight.item() * 2)


def test_stops_after_its_patience_and_returns_to_the_best_epoch():
    assert run([(-1, -1), (1, 1), (9, -0.01), (1, -1), (5, 5)], patience=2) == (4, 2)


def test_the_lower_loss_breaks_a_tie_in_accuracy():
    assert run([(1, 1), (3, 3), (2, 2)], patience=5) == (3, 2)


def test_divergence_is_an_error():
    with pytest.raises(BusError, match="diverged"):
        run([(float("nan"), 0)], patience=1)
