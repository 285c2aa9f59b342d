"""A program that names no value of `--files` or `--lines` gets them as its last arguments, as with xargs."""

import re

from jobfit.command.template import placeholders_of
from jobfit.model.errors import InputError
from jobfit.protocol.request import Request
from jobfit.sources.file_names import parse_patterns
from jobfit.sources.values import split_key


def with_rows_as_arguments(request: Request) -> Request:
    """Appends a placeholder for each of `--files` and `--lines` to a program that names none. Raises
    InputError for a shell line that names none. `-0` alone reads standard input.
    """
    request = request._replace(lines=request.lines or ("-",) * request.null)
    if not (request.argv or request.shell) or request.literal:
        return request
    patterns = parse_patterns(request.files)
    keys = [*(pattern.key for pattern in patterns), *(split_key(text, "line")[0] for text in request.lines)]
    own = {*keys, *(key for pattern in patterns for key in pattern.captures), "inputfile", "jobname"}
    texts = (request.argv or request.shell or "", (request.stdin or "", *request.env))
    used = {
        (each.key or each.name).casefold().partition(".")[0]
        for text in texts
        for each in placeholders_of(text)
    }
    if not used.isdisjoint(map(str.casefold, own)) or (request.samples and used):
        return request
    if request.shell or any(re.search(r"\{[./]*\}", word) for word in request.argv):
        key = keys[0]
        raise InputError(
            f"the command names none of the rows' values. Write {{{key}}} where one belongs,"
            f" or {{{key}.name}}, {{{key}.stem}} or {{{key}.parent}} for a part of it."
        )
    return request._replace(argv=(*request.argv, *(f"{{{key}}}" for key in keys)))
