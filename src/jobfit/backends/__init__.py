"""The places where steps run: this machine, a batch scheduler, and pilots."""
