"""Runs one attempt and writes its record. On Linux it needs only the standard library."""
