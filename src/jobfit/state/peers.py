"""What this host knows of the others."""

TABLES = ""
