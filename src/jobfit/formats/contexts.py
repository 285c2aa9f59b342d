"""A submitter's context as text, in which form a batch stores it and an order carries it."""

import functools

from jobfit.formats.codec import Format
from jobfit.system.context import ProcessContext

CONTEXT = Format("context", ProcessContext)


@functools.lru_cache(maxsize=256)
def read_context(text: str) -> ProcessContext:
    """Decodes a stored context. Raises Undecodable or TooNew."""
    return CONTEXT.loads(text, "its submitter's context")
