"""Pilots: allocations that each run many steps, or another engine's worker.

`controller` runs on the login node: it offers steps, and submits and cancels pilots. `agent` runs inside a
pilot, started by `__main__`. The two share only files, which `formats.fleets` and `formats.offers` describe.
"""
