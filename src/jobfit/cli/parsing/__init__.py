"""The options that several commands share, their values, their help and their completion."""
