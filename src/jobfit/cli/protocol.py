"""`jobfit protocol`: work with protocol files."""

import click

from jobfit.cli.opening import caller
from jobfit.model.errors import InputError

_EXAMPLE = "\b\nExample:\n  jobfit protocol convert 'ChIP-seq alignment.json' > chipseq.toml"


@click.group("protocol", epilog=_EXAMPLE)
def command() -> None:
    """Work with protocol files."""


@command.command(epilog=_EXAMPLE)
@click.argument("export", type=click.Path())
@click.option("-o", "--output", type=click.Path(), help="Write this new file instead of standard output.")
def convert(export: str, output: str | None) -> None:
    """Turn a BioQueue export into a TOML protocol that runs the same commands."""
    from jobfit.protocol import convert

    data = convert.convert(export, caller()).encode(errors="replace")
    if output is None:
        click.echo(data, nl=False)
        return
    try:
        with open(output, "xb") as file:
            file.write(data)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}.") from None
