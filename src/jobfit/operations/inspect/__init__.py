"""Reads the queue, its logs and its history, and changes nothing."""
