"""The command line, and the studies that it knows by name."""
