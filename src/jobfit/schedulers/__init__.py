"""Batch schedulers: a small adapter for each, one runner and the renderer of submit files."""
