"""From users' files and arguments to jobs, and from a step to its command."""
