"""The database file: its tables, its transactions and its upkeep."""
