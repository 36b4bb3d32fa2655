"""Finding the scans that belong together: duplicates, and the scans of one patient."""
