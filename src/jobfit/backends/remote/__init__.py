"""What batch schedulers and pilots share: steps that run elsewhere, and are known by their records."""
