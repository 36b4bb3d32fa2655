"""The pages beside the report. They show or name scans, so they are never uploaded."""
