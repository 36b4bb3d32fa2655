"""The public datasets: their layouts, citations and downloads."""
