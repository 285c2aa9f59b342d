"""`jobfit completions`. The scripts know no option: they ask `jobfit completions SHELL -- WORDS...`."""

import click

_SCRIPTS = {
    "bash": r"""# bash completion for jobfit. Made by `jobfit completions bash`.
_jobfit() {
    local line candidate
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
        :files) compopt -o default 2>/dev/null ;;
        :folders) compopt -o dirnames 2>/dev/null ;;
        :programs) mapfile -t COMPREPLY < <(compgen -c -- "$2") ;;
        *)
            printf -v candidate %q "${line%%$'\t'*}"
            COMPREPLY+=("${candidate//\\,/,}")
            ;;
        esac
    done < <(command jobfit completions bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -F _jobfit jobfit
""",
    "zsh": r"""#compdef jobfit
# zsh completion for jobfit. Made by `jobfit completions zsh`.
_jobfit() {
    local line
    local -a asked candidates
    asked=("${(@Q)words[2,CURRENT-1]}" "$PREFIX")
    for line in ${(f)"$(command jobfit completions zsh -- "$asked[@]" 2>/dev/null)"}; do
        case $line in
        :files) compset -P 1 '*='; _files ;;
        :folders) compset -P 1 '*='; _files -/ ;;
        :programs) _command_names -e ;;
        *$'\t') candidates+=("${${line%$'\t'}//:/\\:}") ;;
        *) candidates+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}") ;;
        esac
    done
    (( $#candidates )) && _describe -V jobfit candidates
}
if [[ $funcstack[1] == _jobfit ]]; then
    _jobfit "$@"
else
    compdef _jobfit jobfit
fi
""",
    "fish": r"""# fish completion for jobfit. Made by `jobfit completions fish`.
function __jobfit_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    for line in (command jobfit completions fish -- $words[2..-1] "$current" 2>/dev/null)
        switch $line
            case :files :folders
                complete -C "__jobfit_takes_files $current"
            case :programs
                complete -C "$current"
            case '*'
                printf '%s\n' $line
        end
    end
end
complete -c jobfit -f -k -a '(__jobfit_complete)'
""",
}


@click.command("completions")
@click.argument("shell", type=click.Choice(list(_SCRIPTS)))
@click.argument("words", nargs=-1, metavar="")
@click.pass_context
def command(ctx: click.Context, shell: str, words: tuple[str, ...]) -> None:
    """Print the completion script for bash, zsh or fish.

    It completes commands, options, job ids, batches, steps, states and cluster names.

    \b
    Examples:
      echo 'source <(jobfit completions bash)' >> ~/.bashrc
      echo 'source <(jobfit completions zsh)' >> ~/.zshrc
      jobfit completions fish > ~/.config/fish/completions/jobfit.fish
    """
    if not words:
        click.echo(_SCRIPTS[shell], nl=False)
        return
    from jobfit.cli.parsing.candidates import answer

    click.echo("\n".join(answer(ctx.find_root(), shell, words)))
