"""The command line. It alone prints, and uses rich."""
