"""The state directory. The only place with SQL."""
