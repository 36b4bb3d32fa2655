"""Encoders without weights: the input is already the embedding."""

from torch import Tensor

from bus_core.encoders.base import Body, Encoder, Features


class MeasuredEncoder(Encoder):
    def trunk(self, inputs: Tensor) -> Features:
        return {"values": inputs}

    def new_body(self) -> Body:
        return Values()


class Values(Body):
    def forward(self, features: Features) -> Tensor:
        return features["values"]

    def focus(self, features: Features) -> None:
        return None


ENCODER = MeasuredEncoder
