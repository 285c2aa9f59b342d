"""What the work of one job means for other jobs: its children, its neighbours, and those that merge it."""
