"""Cautions that a report derives from the results."""
