"""Pilots: allocations that each run many steps, or another engine's worker.

On the submitting host:
- `rounds` makes one round: it takes a `census` of the pilots, then cancels and submits as
  `policy.provisioning` says. It blocks, and never uses the database.
- `external` reads another engine's demand, and reports a round's totals.
- `offering` opens attempts for waiting steps, `publishing` carries them to shared storage and brings back
  news, and `tracker` stores that.
- `launcher` runs these for one cluster inside the worker, and `standalone` for `jobfit pilots`.

On a node, `__main__` runs `pilot`, with its `offer_queue` and its `environments`, or else `payload`.
"""
