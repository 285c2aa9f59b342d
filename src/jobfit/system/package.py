"""The files that are installed with jobfit."""

import os


def templates_folder() -> str:
    """Finds the templates: inside an installed package, or at the top of a checkout."""
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    installed = os.path.join(package, "templates")
    return installed if os.path.isdir(installed) else os.path.normpath(f"{package}/../../templates")
