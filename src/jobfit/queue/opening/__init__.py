"""Opens the database, having made it or migrated it from an earlier format."""
