"""`jobfit doctor`"""

from __future__ import annotations

import os
import shutil
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from jobfit.cli.options import json_option
from jobfit.cli.output import print_json
from jobfit.model.errors import InputError, UnavailableError
from jobfit.model.text import printable
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process

if TYPE_CHECKING:
    from jobfit.operations.doctor import Finding

_INDENT = " " * 24


@click.command("doctor")
@click.option("--notify", is_flag=True, help="Also send a test notification.")
@json_option
def command(notify: bool, as_json: bool) -> int:
    """Check this machine, and say how to mend what is wrong.

    It looks at the configuration, the pool, the state directory, the schedulers, and whether jobs survive
    a logout. Warnings leave the exit code at 0.

    \b
    Example:
      jobfit doctor
    """
    from jobfit.operations.doctor import examine

    findings = [*examine(), *(_try_notifiers() if notify else ())]
    if as_json:
        print_json({"checks": [finding._asdict() for finding in findings]})
    else:
        for finding in findings:
            _print(f"{finding.level:<8} {finding.topic:<14} ", finding.text)
            if finding.remedy:
                _print(_INDENT, finding.remedy)
    failed = [finding.topic for finding in findings if finding.level == "error"]
    if not failed:
        return 0
    return InputError.exit_code if "configuration" in failed else UnavailableError.exit_code


def _print(label: str, text: str) -> None:
    width = shutil.get_terminal_size().columns if os.isatty(1) else 1 << 20
    wrapper = textwrap.TextWrapper(width, label, _INDENT, break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(printable(text)))


def _try_notifiers() -> Iterator[Finding]:
    from jobfit.operations.doctor import Finding
    from jobfit.worker.messages import trial_message
    from jobfit.worker.notifiers import Delivery

    settings = load_config(this_process()).notify
    if not settings:
        raise InputError("there is nothing to test: the configuration has no command or mail under [notify].")
    for channel in settings.channels:
        if failure := Delivery(settings, channel, trial_message(), os.environ).run():
            yield Finding("error", "notifications", f"the test {channel} failed: {failure}")
        else:
            yield Finding("ok", "notifications", f"the test {channel} went through")
