"""Pilots."""

TABLES = ""
