"""Wraps a command in its modules, conda environment, virtualenv and container, in that order.

The wrapper is a bash script that looks for the tools where the step runs, which may be a cluster's node.
It ends by replacing itself with the command, so exit codes and signals are the command's own.
"""

import os
from collections.abc import Iterable, Sequence
from shlex import join, quote

from jobfit.command.paths import is_within
from jobfit.command.scope import Scope
from jobfit.command.template import fill

_FAIL = '_fail() { echo "jobfit: $1" >&2; exit 127; }'

_FIND_MODULES = """\
for _init in "$MODULESHOME/init/bash" /etc/profile.d/{modules,lmod}.sh /usr/share/{m,M}odules/init/bash; do
  if ! type module >/dev/null 2>&1 && [ -r "$_init" ]; then . "$_init"; fi
done
type module >/dev/null 2>&1 || _fail "environment modules are not installed on $HOSTNAME."\
"""

_ACTIVATE_CONDA = """\
_activated=
for _tool in "$CONDA_EXE" "$MAMBA_EXE" conda micromamba mamba; do
  _tool=$(type -P "$_tool") || continue
  case ${_tool##*/} in
    conda) _code=$("$_tool" shell.posix activate "$_conda") || continue ;;
    *) _code=$("$_tool" shell activate --shell bash "$_conda") || continue ;;
  esac
  eval "$_code"; _activated=1; break
done
if [ -z "$_activated" ]; then
  [ -d "$_conda/conda-meta" ] || _fail "no conda, mamba or micromamba on $HOSTNAME could activate $_conda."
  export CONDA_PREFIX=$_conda PATH=$_conda/bin:$PATH
  for _init in "$_conda"/etc/conda/activate.d/*.sh; do [ ! -r "$_init" ] || . "$_init"; done
fi\
"""

_ACTIVATE_VENV = """\
[ -d "$_venv/bin" ] || _fail "there is no virtualenv at $_venv."
export VIRTUAL_ENV=$_venv PATH=$_venv/bin:$PATH; unset PYTHONHOME\
"""

# Without NO_EVAL, the runtime would give the values of variables to a shell.
_FIND_RUNTIME = """\
_runtime=$(type -P apptainer || type -P singularity) || _fail "$HOSTNAME has no apptainer or singularity."
case $("$_runtime" --version) in apptainer*) _prefix=APPTAINER ;; *) _prefix=SINGULARITY ;; esac
export "${_prefix}_NO_EVAL=1"\
"""

_FIND_GPU_OPTION = """\
if [ -e /dev/kfd ] && [ ! -e /dev/nvidiactl ]; then _gpus=--rocm; else _gpus=--nv; fi\
"""


def wrap(
    scope: Scope,
    argv: list[str],
    variables: Sequence[str],
    path_prefix: Sequence[str],
    files: Iterable[str],
    takes_script: bool,
) -> list[str]:
    """Returns the wrapped command. The `variables` keep their values whatever the activation does."""
    step = scope.step
    lines = [_FAIL, '_command=("$@"); set --']
    lines += (f"_kept_{number}=${name}" for number, name in enumerate(variables))
    if step.modules:
        lines.append(_FIND_MODULES)
        for name in (fill(scope, module) for module in step.modules):
            lines.append(f"module load {quote(name)} || _fail {quote(f'cannot load the module {name}.')}")
    if step.conda:
        lines += [f"_conda={quote(fill(scope, step.conda))}", _ACTIVATE_CONDA]
    if step.venv:
        lines += [f"_venv={quote(fill(scope, step.venv))}", _ACTIVATE_VENV]
    lines += (f"export {name}=$_kept_{number}" for number, name in enumerate(variables))
    lines += (f"PATH={quote(folder)}:$PATH" for folder in path_prefix)
    runner = ""
    if step.container:
        lines.append(_FIND_RUNTIME)
        lines += (f'export "${{_prefix}}ENV_{name}=${name}"' for name in variables)
        lines += (f'export "${{_prefix}}ENV_PREPEND_PATH="{quote(folder)}' for folder in path_prefix)
        options = join([*_binds(scope, [*path_prefix], files), "--pwd", scope.cwd])
        if step.need.gpus:
            lines.append(_FIND_GPU_OPTION)
            options += ' "$_gpus"'
        script = ' --bind "${_command[${#_command[@]}-1]}"' if takes_script else ""
        runner = f'"$_runtime" exec {options}{script} {quote(fill(scope, step.container))} '
    lines.append(f'exec -- {runner}"${{_command[@]}}"')
    return ["bash", "--norc", "-c", "\n".join(lines), "jobfit", *argv]


def _binds(scope: Scope, folders: list[str], files: Iterable[str]) -> list[str]:
    """Returns the `--bind` options: each file's whole folder, for its indexes, and where links lead."""
    folders += [scope.cwd, *scope.nested_workspaces]
    folders += [scope.plan.out] if scope.plan.stage and scope.plan.out else []
    for path in (*files, *scope.plan.references.values()):
        for place in (path, os.path.realpath(path)):
            parent = os.path.dirname(place)
            # Binding the host's own system folders would hide the image's.
            whole = os.path.isdir(place) or parent in ("/", "/etc", "/bin", "/usr/bin", "/usr/lib", "/opt")
            folders.append(place if whole else parent)
    options: list[str] = []
    last = None
    # The workspace is made just before the step starts.
    present = {
        folder for folder in folders if folder != "/" and (folder == scope.cwd or os.path.exists(folder))
    }
    for folder in sorted(present, key=lambda folder: folder.split("/")):
        if last is None or not is_within(folder, last):
            last = folder
            if any(char in folder for char in ',:"\\'):
                field = folder.replace('"', '""')
                options += ["--mount", f'type=bind,"src={field}","dst={field}"']
            else:
                options += ["--bind", folder]
    return options
