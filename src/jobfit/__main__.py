"""Where the `jobfit` command begins."""

import gc


def main() -> None:
    # Collecting garbage while importing, and again while exiting, would be a sixth of a short command's time.
    gc.set_threshold(50_000)
    from jobfit.cli import main as cli

    try:
        cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
