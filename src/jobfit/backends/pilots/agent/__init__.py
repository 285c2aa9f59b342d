"""The node's side of pilots: `pilot` runs offered steps, and `payload` runs another engine's worker."""
