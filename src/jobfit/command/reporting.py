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
from jobfit.model.text import on_one_line

_LONGEST_LABEL = 70
_MINDS_TRAPS = r"\bERR\b|\btrap[ \t]*(-p|$|[\n;|&)>])"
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
  local kind=$1 label=_jobfit_label_$2 me=${{BASHPID:-$(exec sh -c 'echo $PPID')}} code file is_told=
  _jobfit_tell started "$me" "$!" "$kind" "${{!label}}"
  [[ -z $_jobfit_kills ]] || trap 'is_told=yes; builtin kill %% || builtin kill "$!"' TERM
  [[ $kind != background || -z $_jobfit_fifo ]] || echo "$!" > "$_jobfit_fifo"
  exec 0<&- 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; [[ $kind = input ]] || exec 1>&-
  for file in /dev/fd/[1-9][0-9]*; do
    file=${{file##*/}}; [[ $file = {DESCRIPTOR} || $file = *[!0-9]* || $BASH_VERSION < 4.1 ]] || exec {{file}}>&-
  done
  while builtin wait "$!"; code=$?; builtin kill -0 "$!"; do :; done
  if [[ $kind = input ]] && read -t 0 <&1; then _jobfit_tell taken "$me"; fi
  [[ -z $is_told ]] || code=0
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
wait() { local _each _code _failed=0 _given=() _into= _last=
  if [[ $# = 0 ]]; then
    for _each in ${_jobfit_counted[@]+"${_jobfit_counted[@]}"}; do
      builtin wait "$_each" && _code=0 || _code=$?
      if ((_code > 128)) && builtin kill -0 "$_each"; then return "$_code"; fi
      unset "_jobfit_counted[$_each]"
      if [[ -o pipefail ]] && ((!_failed && _code != 127)); then _failed=$_code; fi
    done 2>/dev/null
    builtin wait && return "$_failed"; return
  fi
  for _each; do
    [[ $_last != -*p ]] || _into=$_each; _last=$_each
    [[ $_each = *[!0-9]* || -z $_each ]] || _each=${_jobfit_minders[10#$_each]:-$_each}; _given+=("$_each")
  done
  builtin wait "${_given[@]}" && _code=0 || _code=$?
  if [[ -n $_into && -n ${!_into-} ]]; then printf -v "$_into" %s "${_jobfit_pids[${!_into}]:-${!_into}}"; fi
  if [[ $1 = -*n* || $_each = *[!0-9]* ]]; then _jobfit_tell took "$_code"; _jobfit_counted=()
  elif ! builtin kill -0 "$_each" 2>/dev/null; then _jobfit_tell taken "$_each"; unset "_jobfit_counted[${_each:-0}]"; fi
  return "$_code"
}
"""  # noqa: E501
# A command that has already failed is not one that the line ends.
_KILL = """
kill() { local each minder pid given=() IFS=' ' harmless='^ (-[sn] )?-?(SIG)?(0|STOP|CONT|USR[12]) '
  for each; do
    case $each in
      %*) minder=$(builtin jobs -p "$each" 2>/dev/null) || minder= ;;
      ''|*[!0-9]*) minder= ;;
      *) minder=${_jobfit_minders[10#$each]:-$each} ;;
    esac
    pid=${_jobfit_pids[${minder:-0}]:-$minder}
    if [[ -n $minder && ! " $* " =~ $harmless ]] && builtin kill -0 "$pid" 2>/dev/null; then
      _jobfit_tell taken "$minder"; unset "_jobfit_counted[$minder]"
    fi
    [[ -z $minder || $1 != -* ]] || each=$pid
    given+=("$each")
  done
  builtin kill ${given[@]+"${given[@]}"}
}
pkill() { _jobfit_tell killing 0; _jobfit_counted=(); command pkill "$@"; }
killall() { _jobfit_tell killing 0; _jobfit_counted=(); command killall "$@"; }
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
        if not syntax.functions & {"wait", "kill"}:
            edits += (Edit(*place, "") for place in syntax.bypasses)
        pieces.append("export " * export + " ".join(settings))
        if export:
            pieces.append("export -f _jobfit_tell " + " ".join(re.findall(r"\n(\w+)\(\)", "".join(pieces))))
    if _may_stop_early(syntax) and not re.search(_MINDS_TRAPS, source):
        # A subshell that inherits a trap no longer becomes its last command, which `kill $!` relies on.
        pieces += [_ON_ERROR] if syntax.background else ["set -E", _ON_ERROR]
    return _joined([_TELL, *pieces]) if pieces else "", edits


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
    text = on_one_line(mask(source[part.start : part.end]), _LONGEST_LABEL)
    return {"input": f"<({text})", "output": f">({text})"}.get(part.kind, text)


def _may_stop_early(syntax: Syntax) -> bool:
    commands = [command.words for command in syntax.commands if command.words]
    return len(commands) > 1 or any(words[0].text in (".", "source", "eval") for words in commands)


def _joined(pieces: list[str]) -> str:
    """Joins the lines, so that bash's messages still give the numbers of the user's own."""
    lines = (line.strip() for piece in pieces for line in piece.strip().splitlines())
    return "".join(
        line + (" " if re.search(r"(\b(do|then|in)|;;|\(\) \{)$", line) else "; ") for line in lines
    )
