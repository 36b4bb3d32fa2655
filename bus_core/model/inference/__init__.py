"""Scores new scans. `ensemble` scores one, `self_check` guards it, and `batch` scores many."""
