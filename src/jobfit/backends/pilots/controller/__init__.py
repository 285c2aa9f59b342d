"""The login node's side of pilots.

- `rounds` takes a `census` of the pilots, then cancels and submits as `policy.provisioning` says.
- `offering` opens attempts for waiting steps, `publishing` writes them out, and `tracker` stores the news.
- `loans` follows the machines that `worker --join` lends, and `lending` finds room on them.
- `launcher` runs all this inside the worker, and `standalone` runs a round for `jobfit pilots`.
"""
