"""The path under which the manual of release 0.1 shows these names. Readers of datasets may import them."""

from bus_core.data.datasets.dataset import Dataset, Download, Files, label_in, rows_of

__all__ = ["Dataset", "Download", "Files", "label_in", "rows_of"]
