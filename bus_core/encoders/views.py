"""The former home of `preprocessing`."""

from bus_core.encoders.preprocessing import SIZE, whole

__all__ = ["SIZE", "whole"]
