"""Where things are in the state directory.

    format                     the version of this layout
    ids/{jobs,batches}/FIRST   blocks of ids, each claimed by one host
    attempts/K/JOB.SERIAL      an attempt's record, with its logs beside it; K is JOB // 1000
    claims/NAME/N              who submitted a --unique key or an --out, if hosts share the directory
    calls/NAME                 the pickled functions and arguments of one submission from Python
    guests                     there once an allocation or a worker's job is a host beside `local`
    sites/CLUSTER.json         the limits that a scheduler last told, which may be deleted at any time
    hosts/NAME/                what only one host writes: its database, its locks and its worker's log
    hosts/NAME/view/           what it tells the other hosts
    hosts/NAME/inbox/          what they, and cluster nodes, ask of it

On a local disk the machine is the host `local`, since laptops get renamed. An allocation is a host of its
own, NODE.job-ID, so that its work stays inside it. So is a worker that runs as a job: CLUSTER.worker-job.
"""

import os
import re
from typing import NamedTuple

from jobfit.formats.codec import TooNew
from jobfit.model.errors import InputError, UnavailableError
from jobfit.system.allocation import allocation_id
from jobfit.system.caller import Caller, user_folder
from jobfit.system.files import replace_file
from jobfit.system.mounts import LOCAL_FILE_SYSTEMS, file_system_type
from jobfit.system.nfs import fresh, fresh_name

FORMAT = 3
LOCAL_HOST = "local"
QUEUE_HOST_VARIABLE = "JOBFIT_QUEUE_HOST"
"""Set for a step that runs on a node: the host whose queue holds its job."""

_ALLOCATION, WORKER_JOB = ".job-", ".worker-job"


class Layout(NamedTuple):
    root: str
    host: str
    """This host's folder under hosts/."""
    host_name: str
    """The name of this host that users see."""
    on_local_disk: bool
    has_guests: bool = False

    @property
    def is_shared(self) -> bool:
        return self.host != LOCAL_HOST or self.has_guests

    @property
    def guests(self) -> str:
        return f"{self.root}/guests"

    def own(self, name: str) -> str:
        return f"{self.root}/hosts/{self.host}/{name}"

    def record(self, job_id: int, serial: int) -> str:
        return f"{self.root}/attempts/{job_id // 1000}/{job_id}.{serial}"

    def attempt_of(self, caller: Caller) -> tuple[int, int] | None:
        """Returns the job id and serial, if the caller is part of an attempt of this very queue."""
        record = caller.environment.get("JOBFIT_RECORD", "")
        job_id, _, serial = os.path.basename(record).partition(".")
        if job_id.isdecimal() and serial.isdecimal() and record == self.record(int(job_id), int(serial)):
            return int(job_id), int(serial)
        return None

    def check_format(self) -> int:
        """Returns the directory's format, or 0 if it is not set up. Raises TooNew for a later one."""
        try:
            with open(fresh_name(f"{self.root}/format"), "rb") as file:
                text = file.read(32).strip()
        except FileNotFoundError:
            return 0
        if not text.isdigit():
            raise UnavailableError(
                f"{self.root}/format is not jobfit's. Set JOBFIT_STATE_DIR to another folder."
            )
        if int(text) > FORMAT:
            raise self.too_new(int(text), FORMAT)
        return int(text)

    def too_new(self, found: int, known: int) -> TooNew:
        return TooNew(
            f"the state directory {self.root}", found, known, "set JOBFIT_STATE_DIR to another folder"
        )

    def create(self) -> None:
        """Makes the folders and writes today's format, which an older jobfit then refuses."""
        if not (found := self.check_format()):
            os.makedirs(self.root, 0o700, exist_ok=True)
            if not os.listdir(self.root):  # A folder that holds other things keeps its mode.
                os.chmod(self.root, 0o700)
        if found < FORMAT:
            replace_file(f"{self.root}/format", b"%d\n" % FORMAT, durable=True)
        for folder in ("attempts", "ids", "ids/jobs", "ids/batches", "hosts", f"hosts/{self.host}"):
            os.makedirs(f"{self.root}/{folder}", 0o700, exist_ok=True)


def find_layout(caller: Caller) -> Layout:
    root = caller.environment.get("JOBFIT_STATE_DIR") or user_folder(caller, "XDG_STATE_HOME", ".local/state")
    root = os.path.realpath(fresh(caller.user_path(root)))
    on_local_disk = file_system_type(root) in LOCAL_FILE_SYSTEMS
    given = caller.environment.get("JOBFIT_HOST")
    if given and not re.fullmatch(r"\w[\w.-]{0,199}", given, re.ASCII):
        raise InputError(f"JOBFIT_HOST={given!r} is not a host name. Use letters, digits and _.- only.")
    if not given and QUEUE_HOST_VARIABLE not in caller.environment:
        given = allocation_host(caller)
    name = given or os.uname().nodename
    if given or not on_local_disk:
        return Layout(root, name, name, on_local_disk)
    return Layout(root, LOCAL_HOST, name, on_local_disk, os.access(f"{root}/guests", os.F_OK))


def admit_guests(layout: Layout) -> None:
    """Marks the directory as shared, so that the host `local` exchanges changes from its next command on."""
    if not os.path.exists(layout.guests):
        replace_file(layout.guests, b"")


def allocation_host(caller: Caller) -> str | None:
    job_id = allocation_id(caller.environment)
    return job_id and f"{os.uname().nodename}{_ALLOCATION}{job_id}"


def allocation_number(host: str) -> str:
    return host.partition(_ALLOCATION)[2]


def is_allocation(host: str) -> bool:
    return _ALLOCATION in host


def worker_job_host(cluster: str) -> str:
    return re.sub(r"(?a)[^\w-]|^-", lambda found: f"_{ord(found[0]):x}_", cluster) + WORKER_JOB


def is_guest(host: str) -> bool:
    """Tells whether the host is an allocation or a worker's job, and so not one that people log in to."""
    return is_allocation(host) or host.endswith(WORKER_JOB)
