"""On a cluster's node: `python -m jobfit.backends.pilots FOLDER INDEX` is that pilot of the submission.

It exits with 0 even if it fails, because schedulers give some exit codes a meaning of their own.
"""

from __future__ import annotations

import contextlib
import sys
import traceback

from jobfit.backends.pilots.payload import run_payload
from jobfit.backends.pilots.pilot import OwnPilot
from jobfit.formats.fleets import Note, read_brief, win_note, write_note
from jobfit.model.pilots import room_of


def main(folder: str, index: str) -> None:
    brief, position = read_brief(folder), int(index)
    # It loses if it was dismissed, or if the scheduler has started it a second time.
    if not win_note(folder, position, Note(room_of(brief.shape))):
        return
    try:
        note = (
            run_payload(folder, position, brief) if brief.payload else OwnPilot(folder, position, brief).run()
        )
    except Exception as error:
        traceback.print_exc()
        note = Note(ending=f"it stopped with {error!r}", failed=True)
    print(f"jobfit: this pilot leaves: {note.ending}", file=sys.stderr)
    with contextlib.suppress(OSError):
        write_note(folder, position, note)


if __name__ == "__main__":
    main(*sys.argv[1:])
