"""One queue on several hosts that share the state directory."""
