"""A file for each verb. Each is loaded only when it is asked for."""
