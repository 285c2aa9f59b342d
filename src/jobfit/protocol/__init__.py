"""Reads protocols, and turns a request into a plan and its jobs."""
