"""Everything that is stored in a file or sent between processes, and the codec that they share."""
