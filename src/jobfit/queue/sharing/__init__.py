"""The tables by which several hosts share one queue."""
