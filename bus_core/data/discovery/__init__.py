"""Listing the user's data: which files are scans, with which labels and masks. No scan is decoded here."""
