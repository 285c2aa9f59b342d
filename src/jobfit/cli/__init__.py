"""A file per subcommand, loaded lazily. The only place with click and rich."""
