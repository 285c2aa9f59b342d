"""`jobfit protocol`: work with protocol files."""

import click

from jobfit.cli.opening import caller
from jobfit.model.errors import InputError
from jobfit.model.text import printable

_EXAMPLE = "\b\nExample:\n  jobfit protocol convert 'ChIP-seq alignment.json' > chipseq.toml"


@click.group("protocol", epilog=_EXAMPLE)
def command() -> None:
    """Work with protocol files."""


@command.command()
@click.argument("file", type=click.Path())
def check(file: str) -> None:
    """Find a protocol's mistakes, with no sheet, and list the values that it needs.

    \b
    Example:
      jobfit protocol check germline.toml
    """
    from jobfit.protocol.outline import outline

    found = outline(file, caller())
    needs = f" A sheet or options have to give: {', '.join(found.wanted)}." * bool(found.wanted)
    click.echo(printable(f"{file} has no mistakes that show without a sheet.{needs}"))


@command.command()
@click.argument("file", type=click.Path())
@click.option(
    "--format", "form", type=click.Choice(["text", "dot", "mermaid"]), default="text", help="Default: text."
)
def graph(file: str, form: str) -> None:
    """Print a protocol's stages, and which each needs.

    \b
    Example:
      jobfit protocol graph germline.toml --format dot | dot -Tsvg > germline.svg
    """
    from jobfit.cli.display.protocol_graph import FORMS
    from jobfit.protocol.outline import outline

    for line in FORMS[form](outline(file, caller())):
        click.echo(printable(line))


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
