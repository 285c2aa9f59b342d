"""Stand-ins for PBS, Torque and LSF, which can't be installed for a test. They really run their jobs.

Their options and replies follow the vendors' manuals, and they refuse an option that they don't know.
"""
