"""`bus promote`."""

from bus_core.model.promotion.promoting import promote

__all__ = ["promote"]
