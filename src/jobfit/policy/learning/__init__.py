"""What a kind of step will need, from its earlier runs."""
