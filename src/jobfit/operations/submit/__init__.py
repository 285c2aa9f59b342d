"""Checks a submission and stores it, or shows what it would do."""
