"""Cautions about a registered model, and about its evaluation on new scans."""
