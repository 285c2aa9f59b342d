"""Turns the calls of a step's processes into notes on the files that they name."""

import os
import stat

from jobfit.formats.observations import (
    APPENDED,
    COPIED,
    GLOBBED,
    IMPORTED,
    LISTED,
    LOOKED,
    NOTE,
    RAN,
    READ,
    SEARCHED,
    TIMED,
    WROTE,
    Notes,
    Observation,
    stamp_of,
)
from jobfit.keeper.tracing.kernel import Hidden, Kernel
from jobfit.system.launchers import LAUNCHERS
from jobfit.system.nfs import Seen, fresh, nfs_mounts

_CWD = -100 & 0xFFFFFFFF
_NO_FILES, _THEIR_ROOTS = ("/proc/", "/sys/", "/dev/"), {"/proc", "/sys", "/dev"}
# A program tries some thirty of these as it starts. They change with the C library, which has its own note.
_LIBCS_OWN = ("/usr/lib/locale/", "/usr/share/locale/locale.alias", "/etc/ld.so.cache", "/etc/ld.so.preload")
_MOST_LINKS, _MOST_REMEMBERED = 40, 5000
_ASKS_TIME, _ASKS_SIZE = 0x40, 0x200
_UNUSED = (0, 0, 0, 0, 0)
_ONLY_A_HANDLE = os.O_DIRECTORY | getattr(os, "O_PATH", 0)
_MORE_THAN_READING = _ONLY_A_HANDLE | os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_LISTS_AS = {"bash": GLOBBED, **dict.fromkeys(("cp", "tar", "bsdtar", "rsync", "zip", "7z", "du"), COPIED)}


class NeedsFreedom(Exception):
    """The step is about to do what it cannot do under a tracer. The message says what that is."""


class Notebook:
    """Paths are real ones. Each link on the way to a file has a note of its own."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._files: dict[str, bytes] = {}
        self._links: dict[str, str] = {}
        self._listings: dict[str, str] = {}
        self._gap: str | None = None
        self._real_folders: dict[str, str] = {"": ""}
        self._repeats: dict[tuple[str, int], str] = {}
        """The real path for each use that has been noted, and of which a second note would add nothing."""
        self._last_looked_at: dict[int, str] = {}
        self._searches: dict[int, dict[str, tuple[int, int]]] = {}
        """For each Python, the folders that it may have listed for modules: how, and their time then."""
        self._has_mounts = self._has_stopped = False
        self._fresh: Seen | None = {} if nfs_mounts() else None

    def close(self) -> Observation:
        if not self._has_stopped:
            return Observation.none("this system does not allow a seccomp filter")
        paths, packed = sorted(self._files), bytearray()
        for path in paths:
            packed += self._files.pop(path)
        self._files.clear()
        return Observation(Notes(paths, bytes(packed)), self._links, self._listings, self._gap)

    def take_call(self, pid: int) -> None:
        """Notes the call at which a process stands, before the kernel makes it."""
        self._has_stopped = True
        try:
            if not (call := self._kernel.call_of(pid)):
                return
            if call[0] == "openat" and not call[3] & _MORE_THAN_READING:  # Most calls are these.
                self._last_looked_at[pid] = ""
                self._note_at(pid, call[1], call[2], READ)
            else:
                self._take(pid, *call)
        except Hidden:
            self.miss("one of its programs hides from tracers")
        except (OSError, ValueError):  # The process was killed, or its call will fail in the same way.
            return
        except RecursionError:
            self.miss("one of its paths is too deep")

    def _take(self, pid: int, name: str, first: int, second: int, third: int, fourth: int) -> None:
        match name:
            case "openat":
                self._open(pid, first, second, third)
            case "newfstatat" | "statx" | "faccessat" | "faccessat2":
                is_timed = name == "statx" and fourth & (_ASKS_TIME | _ASKS_SIZE) == _ASKS_TIME
                self._last_looked_at[pid] = self._note_at(pid, first, second, LOOKED | TIMED * is_timed)
            case "stat" | "lstat" | "access":
                self._last_looked_at[pid] = self._note_at(pid, _CWD, first, LOOKED)
            case "readlink" | "chdir":  # These may be all that shows a link on the way to a file.
                self._note_at(pid, _CWD, first, LOOKED)
            case "readlinkat":
                self._note_at(pid, first, second, LOOKED)
            case "open":
                self._open(pid, _CWD, first, second)
            case "openat2":
                self._open(pid, first, second, int.from_bytes(self._kernel.memory(pid, third, 8), "little"))
            case "getdents" | "getdents64":
                self._list(pid, first)
            case "execve":
                self._execute(self._note_at(pid, _CWD, first, RAN))
            case "execveat":
                self._execute(self._note_at(pid, first, second, RAN))
            case "creat" | "truncate":
                self._note_at(pid, _CWD, first, WROTE)
            case "mkdir" | "rmdir" | "unlink":
                self._note_at(pid, _CWD, first, WROTE, follow=False)
            case "mkdirat" | "unlinkat":
                self._note_at(pid, first, second, WROTE, follow=False)
            case "rename" | "link":
                self._link(pid, _CWD, first, _CWD, second, READ if name == "link" else READ | WROTE)
            case "renameat" | "renameat2" | "linkat":
                self._link(pid, first, second, third, fourth, READ if name == "linkat" else READ | WROTE)
            case "symlink":
                self._link(pid, _CWD, 0, _CWD, second, 0)
            case "symlinkat":
                self._link(pid, _CWD, 0, second, third, 0)
            case "chroot" | "pivot_root" | "mount" | "setns":
                self._has_mounts = True
            case "io_uring_setup":
                self.miss("it uses io_uring")
            case "ptrace":
                raise NeedsFreedom("it traces processes itself, as a debugger does")
            case _:
                self.miss("it runs a program for another processor")

    def take_program(self, pid: int) -> None:
        """Notes what a process has become, which for a script is its interpreter."""
        try:
            self._note(pid, os.readlink(f"/proc/{pid}/exe"), RAN)
        except OSError:
            return

    def forget(self, pid: int) -> None:
        self._last_looked_at.pop(pid, None)
        self._searches.pop(pid, None)

    def miss(self, why: str) -> None:
        """Records that a part of what the step does is out of sight."""
        self._gap = self._gap or why

    def _open(self, pid: int, folder: int, address: int, flags: int) -> None:
        if flags & _ONLY_A_HANDLE:
            self._note_search(pid, self._note_at(pid, folder, address, LOOKED))
            return
        use = 0 if flags & os.O_ACCMODE == os.O_WRONLY or flags & os.O_TRUNC else READ
        if flags & _MORE_THAN_READING:
            use |= APPENDED if flags & os.O_APPEND else WROTE
        self._last_looked_at[pid] = ""
        self._note_at(pid, folder, address, use)

    def _link(self, pid: int, old_folder: int, old: int, new_folder: int, new: int, old_use: int) -> None:
        if old:
            self._note_at(pid, old_folder, old, old_use, follow=False)
        self._note_at(pid, new_folder, new, WROTE, follow=False)
        self._real_folders, self._repeats = {"": ""}, {}

    def _note_search(self, pid: int, folder: str) -> None:
        """Notes a folder that Python opens just after a look at it, as it does with each on its path."""
        searches = self._searches.setdefault(pid, {})
        if self._last_looked_at.pop(pid, None) == folder and "python" in _program_of(pid):
            # It lists a folder for its imports only the first time, and when the folder has changed.
            written_ns = os.stat(folder).st_mtime_ns
            searches[folder] = (
                SEARCHED if searches.get(folder, (0, 0))[1] == written_ns else IMPORTED,
                written_ns,
            )
        else:
            searches.pop(folder, None)

    def _list(self, pid: int, descriptor: int) -> None:
        folder = os.readlink(f"/proc/{pid}/fd/{descriptor & 0xFFFFFFFF}")
        search = self._searches.get(pid, {}).get(folder)
        use = search[0] if search else _LISTS_AS.get(_program_of(pid), LISTED)
        if self._note(pid, folder, use) and folder not in self._listings:
            with os.scandir(folder) as entries:
                self._listings[folder] = "".join(
                    each.name + ("/\0" if each.is_dir() else "\0") for each in entries
                )

    def _execute(self, program: str) -> None:
        if os.path.basename(program) in (*LAUNCHERS, "ssh") and os.path.exists(program):
            self.miss(f"{os.path.basename(program)} does its work elsewhere")
        status = os.stat(program)
        is_setuid = status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid()
        is_setgid = status.st_mode & stat.S_ISGID and status.st_gid != os.getegid()
        if stat.S_ISREG(status.st_mode) and (
            is_setuid or is_setgid or (os.geteuid() and "security.capability" in os.listxattr(program))
        ):
            raise NeedsFreedom(f"it runs {program}, which gains privileges")

    def _note_at(self, pid: int, folder: int, address: int, use: int, follow: bool = True) -> str:
        path = self._kernel.text(pid, address)
        if not path or (path.startswith(_LIBCS_OWN) and ".." not in path):
            return ""
        if path[0] != "/":
            folder &= 0xFFFFFFFF
            start = os.readlink(f"/proc/{pid}/cwd" if folder == _CWD else f"/proc/{pid}/fd/{folder}")
            path = f"{start}/{path}"
        return self._note(pid, path, use, follow)

    def _note(self, pid: int, path: str, use: int, follow: bool = True) -> str:
        """Adds the use to a file's note, which keeps how the file was at first. Returns its real path."""
        if (real := self._repeats.get((path, use))) and not self._has_mounts:
            return real
        if _is_no_file(path) or (self._has_mounts and not self._is_shared(pid, path)):
            return ""
        real, status = self._resolve(
            path if self._fresh is None else fresh(path, self._fresh), follow, _MOST_LINKS
        )
        if not real or (real != path and _is_no_file(real)):
            return ""
        note = NOTE.unpack(packed) if (packed := self._files.get(real)) else _UNUSED
        # A file that others made while the step waited for it counts as it was once it had come.
        stamp = stamp_of(status) if status and not (note[1] or note[0] & (WROTE | APPENDED)) else note[1:]
        self._files[real] = NOTE.pack(note[0] | use, *stamp)
        if use & WROTE:
            if status and stat.S_ISLNK(status.st_mode):
                self._real_folders, self._repeats = {"": ""}, {}
        elif follow and len(self._repeats) < _MOST_REMEMBERED and (status or path.startswith("/usr/lib/")):
            self._repeats[path, use] = real
        return real

    def _resolve(self, path: str, follow: bool, links_left: int) -> tuple[str, os.stat_result | None]:
        folder, _, name = path.rpartition("/")
        if (real_folder := self._real_folders.get(folder)) is None:
            real_folder = self._real_folders[folder] = self._resolve(folder, True, links_left)[0]
        if name in ("", ".", ".."):
            real = real_folder.rpartition("/")[0] if name == ".." else real_folder
        else:
            real = f"{real_folder}/{name}"
        try:
            status = os.lstat(real or "/")
        except OSError:
            return real, None
        if not (follow and stat.S_ISLNK(status.st_mode) and links_left) or _is_no_file(real):
            return real, status
        target = os.readlink(real)
        self._links.setdefault(real, target)
        return self._resolve(target if target[0] == "/" else f"{real_folder}/{target}", True, links_left - 1)

    def _is_shared(self, pid: int, path: str) -> bool:
        """Tells whether a path means the same to a process that may be in a container as it does here."""
        theirs, ours = (_identity(each) for each in (f"/proc/{pid}/root{path}", path))
        is_system = path.startswith(("/etc/", "/.", "/usr/", "/var/", "/run/")) or "/mnt/session/" in path
        if theirs != ours and theirs and not is_system:  # Apptainer builds a container in mnt/session.
            root = _identity(f"/proc/{pid}/root/.")
            if root and theirs[0] != root[0] and os.path.isfile(f"/proc/{pid}/root{path}"):
                self.miss(f"it reads {path} through a mount of its own")
        return theirs == ours


def _program_of(pid: int) -> str:
    return os.path.basename(os.readlink(f"/proc/{pid}/exe"))


def _is_no_file(path: str) -> bool:
    return (path.startswith(_NO_FILES) and not path.startswith("/dev/shm/")) or path in _THEIR_ROOTS


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
