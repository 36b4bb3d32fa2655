"""Cautions about the scans, their patients and their splits."""
