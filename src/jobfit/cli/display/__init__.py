"""Text for people: lines that a `Screen` draws on a terminal, or writes plainly to a pipe."""
