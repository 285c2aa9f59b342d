"""Waits for jobs to end, and says what holds them up."""
