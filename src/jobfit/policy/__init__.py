"""Pure decisions: what starts next, what a step needs, how many pilots."""
