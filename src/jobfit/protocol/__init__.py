"""Turns a request into jobs, reads protocols, and decides which of their steps are out of date."""
