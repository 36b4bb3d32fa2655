"""The sections of the report. Each yields paragraphs, tables and figures, or nothing if it has no data."""
