"""Which notifications have been sent."""

TABLES = ""
