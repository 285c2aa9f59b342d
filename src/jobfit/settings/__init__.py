"""The configuration file, and what the machine offers."""
