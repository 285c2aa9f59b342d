"""From a step's text, with its placeholders, to the command that runs."""
