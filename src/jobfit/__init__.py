"""jobfit is a command-line program. Every module in this package is private to it."""

__version__ = "0.2.0"
