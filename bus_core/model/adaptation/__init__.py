"""`bus adapt`."""

from bus_core.model.adaptation.adapting import adapt

__all__ = ["adapt"]
