"""Declares the options that the commands and the Python API share, so that both read them alike."""
