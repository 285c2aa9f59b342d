"""`jobfit completions`"""

import click
from click.shell_completion import shell_complete


@click.command("completions")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the completion script for bash, zsh or fish.

    It completes commands, options, job ids, batches, steps, states and cluster names.

    \b
    Examples:
      echo 'source <(jobfit completions bash)' >> ~/.bashrc
      echo 'source <(jobfit completions zsh)' >> ~/.zshrc
      jobfit completions fish > ~/.config/fish/completions/jobfit.fish
    """
    shell_complete(ctx.find_root().command, {}, "jobfit", "_JOBFIT_COMPLETE", f"{shell}_source")
