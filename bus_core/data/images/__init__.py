"""Decoding a scan's file to pixels."""
