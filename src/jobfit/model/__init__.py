"""Pure values: jobs, states, resources and units."""
