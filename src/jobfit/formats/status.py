"""The JSON that `status --json` prints, from which the text views are drawn too."""

from collections.abc import Mapping
from typing import Any, TypedDict

from jobfit.model.states import State


class Amounts(TypedDict):
    cpus: float
    memory_bytes: int
    disk_bytes: int
    gpus: float


class Grant(Amounts):
    gpu_ids: list[str]
    why: str | None


class Used(TypedDict):
    cpus: float | None
    memory_bytes: int | None
    disk_bytes: int | None
    virtual_bytes: int | None


class Live(TypedDict):
    cpus: float
    memory_bytes: int
    peak_bytes: int
    disk_bytes: int
    waits: bool
    paused: bool
    suspended: bool
    idle: bool
    leftovers: str | None


class _Progress(TypedDict):
    state: State
    reason: str | None
    detail: str | None
    ended_at: float | None
    exit_code: int | None
    signal: int | None
    cluster: str


class AttemptStatus(_Progress):
    started_at: float | None
    duration_s: float | None
    host: str | None
    cluster_id: str | None
    input_bytes: int | None
    grant: Grant
    used: Used
    live: Live | None
    logs: dict[str, str]


class StepStatus(TypedDict):
    name: str
    state: State
    kind: str
    command: str
    why: str | None
    outputs: list[str]
    attempts: list[AttemptStatus]


class JobStatus(_Progress):
    id: int
    batch: int
    name: str
    stage: str | None
    values: dict[str, str]
    workspace: str | None
    cwd: str
    host: str
    priority: int
    parent: int | None
    replaced_by_batch: int | None
    submitted_at: float
    steps: list[StepStatus]


class PoolStatus(TypedDict):
    cpus: float
    memory_bytes: int
    disk_bytes: int | None
    gpus: int
    resources: dict[str, int]
    guaranteed_cpus: float
    scale: float
    granted: Amounts
    used: dict[str, float]
    notices: list[str]


class WorkerStatus(TypedDict):
    state: str
    pid: int | None


class OwnWorkerStatus(WorkerStatus):
    host: str
    problem: str | None


class HostStatus(TypedDict):
    name: str
    worker: WorkerStatus
    pool: Mapping[str, Any] | None
    updated_at: float | None
    age_s: float | None
    problem: str | None


class FinishStatus(TypedDict):
    finish_at: float
    complete: bool


class ClusterStatus(TypedDict):
    name: str
    running: int
    pending: int
    cpus: float
    memory_bytes: int


class Summary(TypedDict):
    counts: Mapping[State, int]
    pool: PoolStatus
    worker: OwnWorkerStatus
    forecast: FinishStatus | None
    paused: bool
    clusters: list[ClusterStatus]
    pilots: list[dict[str, Any]]
    hosts: list[HostStatus]
