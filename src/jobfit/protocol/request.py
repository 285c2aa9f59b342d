"""A submission as it was typed."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from jobfit.model.plan import EMPTY, Need
from jobfit.sources.rows import Row
from jobfit.sources.values import split_key


class Request(NamedTuple):
    """The options that say what to run. Paths are relative to the caller, but for `cwd` and `out`."""

    cwd: str
    argv: tuple[str, ...] = ()
    shell: str | None = None
    commands: str | None = None
    protocol: str | None = None
    call: str | None = None
    barrier: bool = False
    python: str | None = None
    samples: str | None = None
    job_list: str | None = None
    sweeps: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    params: tuple[str, ...] = ()
    refs: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    param_string: str | None = None
    name: str | None = None
    out: str | None = None
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    need: Need = Need()
    kind: str | None = None
    retries: int | None = None
    rerun: bool | None = None
    pipefail: bool = True
    no_observe: bool = False
    leftovers: Literal["wait", "end"] | None = None
    skip_if_exists: str | None = None
    skip_if: str | None = None
    conda: str | None = None
    venv: str | None = None
    container: str | None = None
    modules: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    null: bool = False
    literal: bool = False
    retry_delay_s: float | None = None
    only: tuple[str, ...] = ()
    until: str | None = None
    references: Mapping[str, str] = EMPTY
    """The references in the configuration."""
    uploads: str = ""
    user_bin: str = ""
    check_files: bool = True
    """Whether input files must exist now. They need not if an earlier job may still make them."""
    calls: str | None = None
    """As in a plan. `call` then only names the function."""
    call_keys: tuple[str, ...] = ()
    cache: Literal["use", "force", "accept"] | None = None
    rows: tuple[Row, ...] = ()
    """Rows that a program gives, in place of a sheet."""

    @property
    def row_files(self) -> tuple[str | None, ...]:
        """Where the rows are read from. Standard input is `-`."""
        return self.samples, self.job_list, *(split_key(text, "line")[1] for text in self.lines)
