"""Tells the user of a batch's first failure and of its end."""
