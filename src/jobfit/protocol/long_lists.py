"""Finds at submit a list that is too long for one command line."""

import os
from collections.abc import Sequence

from jobfit.command.programs import is_built_into_shell, program_index
from jobfit.command.scope import Scope
from jobfit.command.syntax import Slot
from jobfit.command.template import bind
from jobfit.model.errors import InputError
from jobfit.protocol.parts import Part

_MOST_BYTES = 6 << 20  # Linux allows no more, whatever the limit on the stack.
_FOR_VARIABLES_BYTES = 32 << 10
_POINTER_BYTES = 8
_LONGEST_ITEM_BYTES = 4096


def check_lengths(parts: Sequence[Part]) -> None:
    most_bytes = min(os.sysconf("SC_ARG_MAX"), _MOST_BYTES) - _FOR_VARIABLES_BYTES
    for part in (part for part in parts if part.plan.links or part.plan.stage):
        plan = part.plan
        count, job = max(
            ((sum(len(job.list_of(plan, key)) for key in job.lists), job) for job in part.jobs()),
            key=lambda pair: pair[0],
            default=(0, None),
        )
        if job and count * _LONGEST_ITEM_BYTES > most_bytes:
            for index in range(len(plan.steps)):
                _check(Scope(plan, job, 0, index, outputs=None), most_bytes)


def _check(scope: Scope, most_bytes: int) -> None:
    bound = bind(scope, scope.step.run)
    for command in bound.template.syntax.commands:
        words = command.words[program_index([word.text for word in command.words]) :]
        size = sum(
            len(os.fsencode(text)) + 1 + _POINTER_BYTES for word in words for text in bound.words(word)
        )
        if size > most_bytes and not is_built_into_shell(words[0].text):
            slots = [part for word in words for part in word.parts if isinstance(part, Slot)]
            longest = max(slots, key=lambda slot: len(bound.values.get(slot.start, ()))).placeholder
            raise InputError(
                f"{scope.job.name}: {longest.text} makes a command line of {size >> 10:,}K, and the system"
                f" allows {most_bytes >> 10:,}K. Use {{List:{longest.name}:{longest.argument}}}, which is a"
                " file with one item a line, as for xargs."
            )
