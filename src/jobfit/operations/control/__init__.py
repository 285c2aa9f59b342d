"""Changes jobs that are in the queue: kill, hold, pause, resume, a priority and new needs."""
