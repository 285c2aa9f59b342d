# fish completion for jobfit. Made by `jobfit completions fish`.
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
