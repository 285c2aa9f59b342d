"""Changes jobs that are in the queue: kill, pause, resume and new needs."""
