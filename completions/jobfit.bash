# bash completion for jobfit. Made by `jobfit completions bash`.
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
