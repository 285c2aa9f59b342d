"""What `wait`, `run-local` and `--wait` show while jobs run, and when they have ended."""
