import jobfit.first_release  # noqa: F401
