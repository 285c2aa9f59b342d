"""What runs inside the job of a pickled call. It is sent as text, since jobfit may not be installed there."""
