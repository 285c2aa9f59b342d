"""Files that other processes and machines see whole or not at all, on any POSIX file system."""

import contextlib
import os

from jobfit.system.nfs import fresh, fresh_name

_NAMELESS = getattr(os, "O_TMPFILE", 0)  # Without it, opening a folder for writing fails.


def replace_file(path: str, data: bytes, mode: int = 0o600, durable: bool = False) -> None:
    draft, descriptor = _write_draft(path, data, mode)
    os.close(descriptor)
    if durable:
        sync_path(draft)
    os.replace(draft, path)
    if durable:
        sync_path(os.path.dirname(path))


def create_exclusively(path: str, data: bytes, durable: bool = False) -> int | None:
    """Creates a file with one winner, on NFS too. Returns a descriptor, or None if it exists."""
    if not durable and (nameless := _link_nameless(path, data)) is not None:
        return nameless
    draft, descriptor = _write_draft(path, data, 0o600)
    try:
        if durable:
            os.fsync(descriptor)
        os.link(draft, path)
    except OSError as error:
        # NFS reports an error for a link that it made, if the first reply was lost.
        if os.stat(fresh(draft, {})).st_nlink < 2:
            os.close(descriptor)
            if isinstance(error, FileExistsError):
                return None
            raise
    finally:
        os.unlink(draft)
    if durable:
        sync_path(os.path.dirname(path))
    return descriptor


def _link_nameless(path: str, data: bytes) -> int | None:
    """Creates a file with one change to its folder in place of three. Returns None if that fails."""
    try:
        descriptor = os.open(path.rpartition("/")[0], _NAMELESS | os.O_WRONLY | os.O_APPEND, 0o600)
    except OSError:
        return None
    try:
        write_all(descriptor, data)
        # Only with a descriptor for a folder does Python ask the kernel to follow the link in /proc.
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
    except OSError:
        if not os.fstat(descriptor).st_nlink:
            os.close(descriptor)
            return None
    return descriptor


def names_in(folder: str) -> list[str]:
    """Lists a folder, which counts as empty while another machine has yet to make it.

    A client may remember the absence of what is asked for by name, so this asks only for what is listed.
    """
    parent, name = os.path.split(folder)
    try:
        return os.listdir(folder) if name in os.listdir(fresh_name(parent)) else []
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_still_at(descriptor: int, path: str) -> bool:
    """Tells whether the path still names the file that the descriptor has open."""
    try:
        return os.stat(fresh_name(path)).st_ino == os.fstat(descriptor).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return False


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def remove_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _write_draft(path: str, data: bytes, mode: int) -> tuple[str, int]:
    draft = f"{path}.{os.urandom(6).hex()}.draft"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
    try:
        descriptor = os.open(draft, flags, mode)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        descriptor = os.open(draft, flags, mode)
    try:
        write_all(descriptor, data)
    except OSError:
        os.close(descriptor)
        os.unlink(draft)
        raise
    return draft, descriptor
