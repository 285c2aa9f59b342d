"""Makes a shell line tell its keeper what bash would keep to itself (see `formats.shell_events`).

Bash drops the status of a command in the background or in a process substitution. So each such command is
started by a minder: a subshell that lets go of every file, waits for the command, reports its status and
exits with it. `$!`, `wait` and `kill` are redirected so that the line still deals with the command itself.
"""

import re
from shlex import quote

from jobfit.command.syntax import Background, Edit, Syntax
from jobfit.formats.shell_events import DESCRIPTOR, LAST_PID
from jobfit.model.secrets import mask

_LONGEST_LABEL = 70
_KILLS = r"\b(p?kill|killall)\b"

# A line must behave the same where nobody listens, and under `set -x`, `-u`, `-f` or its own IFS.
_TELL = f"_jobfit_tell() {{ local IFS=' '; builtin printf '%s\\0' \"$*\" >&{DESCRIPTOR} || :; }} 2>/dev/null"
_ON_ERROR = """
trap '{ _jobfit_stopped "${PIPESTATUS[@]}"; } 2>/dev/null' ERR
_jobfit_stopped() { [[ $- != *e* || $BASH_SUBSHELL != 0 ]] || _jobfit_tell stopped $# "$@" "${BASH_COMMAND:0:900}"; }
"""  # noqa: E501
# It must not use `eval` or run a program: bash would forget all but the last part of a pipe that has ended.
_MIND = f"""
_jobfit_mind() {{ exec 2>/dev/null; set +efux; trap - ERR
  local kind=$1 label=_jobfit_label_$2 me=${{BASHPID:-$(exec sh -c 'echo $PPID')}} code file
  _jobfit_tell started "$me" "$kind" "${{!label}}"
  [[ -z $_jobfit_kills ]] || trap 'builtin kill %% || builtin kill "$!"' TERM
  [[ $kind != background || -z $_jobfit_fifo ]] || echo "$!" > "$_jobfit_fifo"
  exec 0<&- 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; [[ $kind = input ]] || exec 1>&-
  for file in /dev/fd/[1-9][0-9]*; do
    file=${{file##*/}}; [[ $file = {DESCRIPTOR} || $file = *[!0-9]* || $BASH_VERSION < 4.1 ]] || exec {{file}}>&-
  done
  while builtin wait "$!"; code=$?; builtin kill -0 "$!"; do :; done
  if [[ $kind = input ]] && read -t 0 <&1; then _jobfit_tell taken "$me"; fi
  case $_jobfit_kills$code in yes129|yes130|yes143) _jobfit_tell taken "$me" ;; esac
  _jobfit_tell ended "$me" "$code"; builtin exit "$code"
}}
_jobfit_after() {{ local pid; _jobfit_counted[$!]=$!
  [[ -n ${{_jobfit_fifo-}} ]] || return 0
  IFS= read -r pid < "$_jobfit_fifo"; command -p rm "$_jobfit_fifo"; _jobfit_pids[$!]=$pid; _jobfit_minders[pid]=$!
}} 2>/dev/null
"""  # noqa: E501
_BEFORE = """
_jobfit_before() { local code=$?; _jobfit_fifo=/tmp/jobfit.$$.${BASHPID-}.$RANDOM
  command -p mkfifo -m 600 "$_jobfit_fifo" || builtin exit; return "$code"
}
"""
# The status of a command that `wait` is given is the line's to judge. A bare `wait` fails as a pipe would.
_WAIT = """
wait() { local each code failed=0 given=()
  if [[ $# = 0 ]]; then
    for each in ${_jobfit_counted[@]+"${_jobfit_counted[@]}"}; do
      builtin wait "$each" && code=0 || code=$?
      if ((code > 128)) && builtin kill -0 "$each"; then return "$code"; fi
      unset "_jobfit_counted[$each]"
      if [[ -o pipefail ]] && ((!failed && code < 127)); then failed=$code; fi
    done 2>/dev/null
    builtin wait && return "$failed"; return
  fi
  for each; do [[ $each = *[!0-9]* || -z $each ]] || each=${_jobfit_minders[10#$each]:-$each}; given+=("$each"); done
  builtin wait "${given[@]}" && code=0 || code=$?
  if [[ $1 = -*n* || $each = *[!0-9]* ]]; then _jobfit_tell took "$code"; _jobfit_counted=()
  elif ! builtin kill -0 "$each" 2>/dev/null; then _jobfit_tell taken "$each"; unset "_jobfit_counted[${each:-0}]"; fi
  return "$code"
}
"""  # noqa: E501
_KILL = """
kill() { local each minder given=() IFS=' ' harmless='^ (-[sn] )?-?(SIG)?(0|STOP|CONT|USR[12]) '
  for each; do
    case $each in
      %*) minder=$(builtin jobs -p "$each" 2>/dev/null) || minder= ;;
      ''|*[!0-9]*) minder= ;;
      *) minder=${_jobfit_minders[10#$each]:-$each} ;;
    esac
    if [[ -n $minder && ! " $* " =~ $harmless ]]; then
      _jobfit_tell taken "$minder"; unset "_jobfit_counted[$minder]"
    fi
    [[ -z $minder || $1 != -* ]] || each=${_jobfit_pids[minder]:-$each}
    given+=("$each")
  done
  builtin kill ${given[@]+"${given[@]}"}
}
"""


def reporting(source: str, syntax: Syntax, export: bool) -> tuple[str, list[Edit]]:
    """Returns what goes before the line, and the edits to it. A single plain command needs neither."""
    pieces, edits = [], []
    if syntax.background:
        kills = bool(re.search(_KILLS, source))
        uses_pids = kills or bool(syntax.last_pids)
        pieces = [_MIND, _WAIT, *([_BEFORE, _KILL] if uses_pids else [])]
        settings = ["_jobfit_minder=_jobfit_mind", "_jobfit_next=_jobfit_after"]
        settings += ["_jobfit_first=_jobfit_before"] * uses_pids + ["_jobfit_kills=yes"] * kills
        for number, part in enumerate(reversed(syntax.background)):  # The outer of two goes first.
            settings.append(f"_jobfit_label_{number}={quote(_label(source, part))}")
            edits += _minded(part, number, uses_pids)
        edits += (Edit(*place, LAST_PID) for place in syntax.last_pids)
        pieces.append("export " * export + " ".join(settings))
        if export:
            pieces.append("export -f _jobfit_tell " + " ".join(re.findall(r"\n(\w+)\(\)", "".join(pieces))))
    if _may_stop_early(syntax) and not re.search(r"\bERR\b", source):
        # A subshell that inherits a trap no longer becomes its last command, which `kill $!` relies on.
        pieces += [_ON_ERROR] if syntax.background else ["set -E", _ON_ERROR]
    return _on_one_line([_TELL, *pieces]) if pieces else "", edits


def _minded(part: Background, number: int, uses_pids: bool) -> list[Edit]:
    """Returns the edits that put a minder beside a command. They do no harm in a shell that has none."""
    mind = f'"${{_jobfit_minder-:}}" {part.kind} {number}'
    if part.kind != "background":
        return [Edit(part.start, part.start, " ( "), Edit(part.end, part.end, f") <&0 & {mind}")]
    before = '"${_jobfit_first-:}" && :; ' * uses_pids
    return [
        Edit(part.start, part.start, before + "{ "),
        Edit(part.end - 1, part.end, f'& {mind}; wait "$!"; }} & "${{_jobfit_next-:}}"; '),
    ]


def _label(source: str, part: Background) -> str:
    text = " ".join(mask(source[part.start : part.end]).split())
    text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."
    return {"input": f"<({text})", "output": f">({text})"}.get(part.kind, text)


def _may_stop_early(syntax: Syntax) -> bool:
    commands = [command.words for command in syntax.commands if command.words]
    return len(commands) > 1 or any(words[0].text in (".", "source", "eval") for words in commands)


def _on_one_line(pieces: list[str]) -> str:
    """Joins the lines, so that bash's messages still give the numbers of the user's own."""
    lines = (line.strip() for piece in pieces for line in piece.strip().splitlines())
    return "".join(
        line + (" " if re.search(r"(\b(do|then|in)|;;|\(\) \{)$", line) else "; ") for line in lines
    )
