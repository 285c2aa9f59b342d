"""The files that `jobfit report` writes."""
