"""Runs steps on this machine."""
