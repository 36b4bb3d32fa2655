"""The two readouts that run the network's final block: as pretrained, and fine-tuned."""

from torch import Tensor, nn

from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.job import EncoderJob
from bus_core.encoders.networks.base import Features, Network


class Readout(nn.Module):
    """Maps features to embeddings of shape (scans, width). Each fold has a readout of its own.

    This base class is `@frozen`: the final block as pretrained. It has no projection, which would be random.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.body = network.new_final_block()

    def forward(self, features: Features) -> Tensor:
        return self.body(features)

    def fit(self, cache: FeatureCache, job: EncoderJob) -> None:
        """Learn from the fold's training scans what needs no label. `encoders/tuning/` trains with labels."""

    def learned(self) -> dict[str, Tensor]:
        """The weights that differ from the pretrained ones. Runs and models store them under these names."""
        return {}

    def restore(self, learned: dict[str, Tensor]) -> None:
        self.load_state_dict({name: learned[name] for name in self.learned()}, strict=False)


class FineTuned(Readout):
    """The final block and a projection, trained through a classifier that is then thrown away."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        # The projection is the encoder paper's. Deeper training is the usual baseline, which has none.
        self.projection = nn.Identity() if network.tuned else network.new_projection()

    def forward(self, features: Features) -> Tensor:
        return self.projection(self.body(features))

    def learned(self) -> dict[str, Tensor]:
        return self.state_dict()
