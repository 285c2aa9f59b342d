"""Decides which steps are out of date, from what each workspace's journal says that they read and wrote."""
