"""Examining the pixels of one scan and its masks."""
