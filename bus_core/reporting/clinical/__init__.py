"""The clinical parts of a report. Each module has `blocks`, `answers` and `methods`, all of a `ReportContext`."""
