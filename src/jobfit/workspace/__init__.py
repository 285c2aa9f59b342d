"""The folder in which a protocol's job runs."""
