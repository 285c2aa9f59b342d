"""What was handed to batch schedulers."""

TABLES = ""
