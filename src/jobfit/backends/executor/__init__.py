"""Runs attempts under a pool, for the worker and for a pilot. It knows nothing of the database."""
