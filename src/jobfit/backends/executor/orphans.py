"""Finds out whether an attempt is over when no keeper of ours can say."""

import time

from jobfit.formats.records import Record, Void, read_record, void_attempt
from jobfit.system.processes import boot_id


def final_record(path: str, host: str, keeper_just_died: bool = False) -> Record | None:
    """Returns the record of an attempt on this machine once none of its processes is left, and else None.

    What a dead keeper left running is killed. Its session counts too, but only if it was seen to die
    just now: later, that number may be another session's.
    """
    record = read_record(path)
    if record is None:
        # An order may still be on its way to a keeper. Winning the record settles that.
        won = void_attempt(path, "withdrawn", host)
        return Record(void=Void("withdrawn", host, time.time())) if won else None
    if record.void or record.exit:
        return record
    if record.start and record.start.keeper.is_alive():
        return None
    from jobfit.system.process_tree import kill_orphans, marked_pids

    if record.start and record.start.boot != boot_id():
        return record
    session = record.start.pid if record.start and keeper_just_died else None
    if kill_orphans(path, session) if record.start else any(marked_pids(path)):
        return None
    return read_record(path) or record  # the keeper may have finished since the first look
