"""Looks after the state directory, the settings and the pilots."""
