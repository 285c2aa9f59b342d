"""A program that names no value of `--files` or `--lines` gets them as its last arguments, as with xargs."""

from jobfit.command.template import placeholders_of
from jobfit.protocol.request import Request
from jobfit.sources.file_names import parse_patterns
from jobfit.sources.values import split_key


def with_rows_as_arguments(request: Request) -> Request:
    """`-0` alone reads standard input."""
    request = request._replace(lines=request.lines or ("-",) * request.null)
    if not request.argv or request.literal:
        return request
    patterns = parse_patterns(request.files)
    keys = [*(pattern.key for pattern in patterns), *(split_key(text, "line")[0] for text in request.lines)]
    own = {*keys, *(key for pattern in patterns for key in pattern.captures), "inputfile", "jobname"}
    used = {(each.key or each.name).casefold().partition(".")[0] for each in placeholders_of(request.argv)}
    if request.stdin or not used.isdisjoint(map(str.casefold, own)):
        return request
    return request._replace(argv=(*request.argv, *(f"{{{key}}}" for key in keys)))
