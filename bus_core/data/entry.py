"""The names under which the manual of release 0.1 shows a listed file. Readers of datasets may import them."""

from bus_core.data.listed import ListedFile as Entry
from bus_core.data.listed import Status

__all__ = ["Entry", "Status"]
