"""What keeps a waiting job from starting: its dependencies, and the limits on its pace."""
