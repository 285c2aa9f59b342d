"""The tables of a host's database. Changing them takes a new VERSION: see `opening.migrations`."""

VERSION = 3


READY = "state = 'waiting' AND closed_gates = 0 AND NOT in_flight AND owner IS NULL"
"""The condition for a job whose next step may start as soon as there is room."""

GATE_STATUS = "CASE WHEN broken THEN 'broken' WHEN pending THEN 'closed' ELSE 'open' END"


def edge_standing(state: str) -> str:
    """Returns SQL that gives an edge's standing, from an SQL expression for the awaited job's state."""
    return f"""CASE WHEN {state} IN ('waiting', 'held', 'running', 'paused') THEN 'pending'
        WHEN any_end OR {state} IN ('done', 'skipped') THEN 'met' ELSE 'broken' END"""


IN_LINE = "priority DESC, batch, weight DESC, id"
"""The order in which the jobs of a lane start."""

TABLES = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- Plans and environments as JSON, each stored once. Ids are never reused, so they can be cached.
CREATE TABLE documents (id INTEGER PRIMARY KEY AUTOINCREMENT, checksum INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX documents_by_checksum ON documents (checksum);

CREATE TABLE batches (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    submitted_at REAL NOT NULL,
    first_job INTEGER NOT NULL,
    last_job INTEGER NOT NULL,
    environment INTEGER NOT NULL,
    umask INTEGER NOT NULL,
    cluster TEXT NOT NULL,
    out BLOB,
    max_running INTEGER,
    start_at REAL,
    unique_key TEXT,
    parent INTEGER,  -- the job, step and attempt that submitted it with --child
    parent_step INTEGER,
    parent_serial INTEGER,
    child_key TEXT,
    context TEXT,  -- its submitter's priority, limits, CPUs, groups and GPUs
    stages TEXT,
    max_failures INTEGER,
    delay_s REAL,
    last_start_at REAL,  -- kept only with a delay
    group_name TEXT,
    group_size INTEGER
);
CREATE INDEX batches_by_key ON batches (unique_key) WHERE unique_key IS NOT NULL;
CREATE INDEX batches_by_out ON batches (out) WHERE out IS NOT NULL;
CREATE INDEX batches_by_parent ON batches (parent, child_key) WHERE parent IS NOT NULL;

-- Steps that need about the same share a lane, and the planner sees only each lane's head.
-- The lanes from 0 down, which lanes.py names, have no row.
CREATE TABLE lanes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    cluster TEXT NOT NULL,
    reason TEXT,
    detail TEXT
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    batch INTEGER NOT NULL,
    name TEXT NOT NULL,
    plan INTEGER NOT NULL,
    spec TEXT NOT NULL,
    state TEXT NOT NULL,
    priority INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    step INTEGER NOT NULL,  -- the first that is not finished, from 0
    outputs TEXT,
    held INTEGER NOT NULL,
    ended_at REAL,
    serial INTEGER NOT NULL DEFAULT 0,  -- of the latest attempt, counted over all steps
    in_flight INTEGER NOT NULL DEFAULT 0,  -- that attempt is open
    closed_gates INTEGER NOT NULL DEFAULT 0,
    broken_gates INTEGER NOT NULL DEFAULT 0,
    kill_requested INTEGER NOT NULL DEFAULT 0,
    retries_used INTEGER NOT NULL DEFAULT 0,
    restarts_used INTEGER NOT NULL DEFAULT 0,
    miss_bytes INTEGER,  -- at which this step last ran out of memory
    reason TEXT,
    detail TEXT,
    owner TEXT,  -- the other host that runs it, of whose row this is a copy
    tenure INTEGER NOT NULL DEFAULT 0,  -- the serial of the record by which its owner took it over
    replaced_by INTEGER,  -- the batch that took over its workspace
    weight INTEGER NOT NULL DEFAULT 0,  -- its input at submit; within a batch, the largest goes first
    check_to INTEGER  -- its workspace is to be checked when it is ready, and at most this many steps may stay
);
CREATE INDEX jobs_by_state ON jobs (state, ended_at);
CREATE INDEX jobs_ready ON jobs (lane, priority DESC, batch, weight DESC) WHERE {READY};

CREATE TABLE attempts (
    job INTEGER NOT NULL,
    serial INTEGER NOT NULL,
    step INTEGER NOT NULL,
    cluster TEXT NOT NULL,
    kind TEXT NOT NULL,
    command TEXT NOT NULL,
    input_bytes INTEGER,
    millicpus INTEGER NOT NULL,
    memory_bytes INTEGER NOT NULL,
    disk_bytes INTEGER NOT NULL,
    gpu_ids TEXT,
    why TEXT,
    expected_s REAL,
    products TEXT,  -- the user's files that it writes: its stdout, its stderr, and the result that skips it
    host TEXT,
    cluster_id TEXT,
    started_at REAL,
    outcome TEXT,  -- NULL while it is open
    reason TEXT,
    detail TEXT,
    ended_at REAL,
    duration_s REAL,
    exit_code INTEGER,
    signal INTEGER,
    used_cpus REAL,
    used_memory_bytes INTEGER,
    used_disk_bytes INTEGER,
    used_virtual_bytes INTEGER,
    backend TEXT NOT NULL DEFAULT 'local',
    is_trial INTEGER NOT NULL DEFAULT 0,
    threads INTEGER,
    PRIMARY KEY (job, serial)
) WITHOUT ROWID;
CREATE INDEX attempts_open ON attempts (job) WHERE outcome IS NULL;
CREATE INDEX attempts_writing ON attempts (products) WHERE outcome IS NULL AND products IS NOT NULL;
CREATE INDEX attempts_noted ON attempts (job) WHERE outcome = 'done' AND detail IS NOT NULL;
CREATE INDEX attempts_by_end ON attempts (outcome, ended_at) WHERE outcome IS NOT NULL;

-- What is still known of jobs and attempts that did not succeed, after `clean` has removed them.
CREATE TABLE cleaned_failures (
    first_job INTEGER NOT NULL, last_job INTEGER NOT NULL, ended_at REAL NOT NULL, cleaned_at REAL NOT NULL
);
CREATE TABLE cleaned_attempts (work TEXT NOT NULL, started_at REAL NOT NULL, ended_at REAL NOT NULL);
CREATE INDEX cleaned_attempts_by_work ON cleaned_attempts (work);

-- Files that a failed job left behind, which are no reason to skip another.
CREATE TABLE leftovers (path BLOB PRIMARY KEY, written_ns INTEGER NOT NULL) WITHOUT ROWID;

-- A range of jobs waits at a gate, and a gate has an edge to each job that it waits for.
CREATE TABLE gates (
    id INTEGER PRIMARY KEY,
    first_job INTEGER NOT NULL,
    last_job INTEGER NOT NULL,
    purpose TEXT NOT NULL,  -- after, children, time, delay, or `link N` for a link of the plan
    opens_at REAL,
    pending INTEGER NOT NULL DEFAULT 0,
    broken INTEGER NOT NULL DEFAULT 0,
    applied TEXT NOT NULL DEFAULT 'open'  -- the status that its jobs reflect
);
CREATE INDEX gates_by_job ON gates (last_job);
CREATE UNIQUE INDEX gates_by_purpose ON gates (purpose, first_job);
CREATE INDEX gates_changed ON gates (id) WHERE applied != {GATE_STATUS};
CREATE INDEX gates_timed ON gates (opens_at) WHERE opens_at IS NOT NULL;

CREATE TABLE edges (
    upstream INTEGER NOT NULL,
    gate INTEGER NOT NULL,
    any_end INTEGER NOT NULL,
    standing TEXT NOT NULL,  -- pending, met or broken
    PRIMARY KEY (upstream, gate, any_end)
) WITHOUT ROWID;
CREATE INDEX edges_by_gate ON edges (gate, standing);

CREATE TRIGGER edge_added AFTER INSERT ON edges BEGIN
    UPDATE gates SET pending = pending + (new.standing = 'pending'),
        broken = broken + (new.standing = 'broken')
    WHERE id = new.gate;
END;
CREATE TRIGGER edge_changed AFTER UPDATE OF standing ON edges WHEN new.standing != old.standing BEGIN
    UPDATE gates SET pending = pending + (new.standing = 'pending') - (old.standing = 'pending'),
        broken = broken + (new.standing = 'broken') - (old.standing = 'broken')
    WHERE id = new.gate;
END;
CREATE TRIGGER edge_removed AFTER DELETE ON edges BEGIN
    UPDATE gates SET pending = pending - (old.standing = 'pending'),
        broken = broken - (old.standing = 'broken')
    WHERE id = old.gate;
END;

-- Jobs per state, so that no command counts rows. Batch 0 is all of them. Inserts are counted in bulk.
CREATE TABLE counts (
    batch INTEGER NOT NULL, state TEXT NOT NULL, jobs INTEGER NOT NULL, PRIMARY KEY (batch, state)
) WITHOUT ROWID;

CREATE TRIGGER job_changed AFTER UPDATE OF state ON jobs WHEN new.state != old.state BEGIN
    UPDATE counts SET jobs = jobs - 1 WHERE batch = 0 AND state = old.state;
    UPDATE counts SET jobs = jobs - 1 WHERE batch = old.batch AND state = old.state;
    INSERT INTO counts VALUES (0, new.state, 1) ON CONFLICT (batch, state) DO UPDATE SET jobs = jobs + 1;
    INSERT INTO counts VALUES (new.batch, new.state, 1)
        ON CONFLICT (batch, state) DO UPDATE SET jobs = jobs + 1;
    UPDATE edges SET standing = {edge_standing("new.state")} WHERE upstream = new.id;
END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE counts SET jobs = jobs - 1 WHERE batch IN (0, old.batch) AND state = old.state;
END;

-- What was learned. It outlives the jobs.
CREATE TABLE kinds (kind TEXT PRIMARY KEY, runs INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE runs (
    kind TEXT NOT NULL,
    number INTEGER NOT NULL,
    ended_at REAL NOT NULL,
    input_bytes INTEGER,
    duration_s REAL,
    millicpus INTEGER NOT NULL,
    memory_bytes INTEGER NOT NULL,
    disk_bytes INTEGER NOT NULL,
    used_cpus REAL,
    used_memory_bytes INTEGER,
    used_disk_bytes INTEGER,
    used_virtual_bytes INTEGER,
    out_of_memory INTEGER NOT NULL,
    crowded INTEGER NOT NULL,
    self_sized_cpus INTEGER NOT NULL,
    self_sized_memory INTEGER NOT NULL,
    command_values TEXT,
    mean_bytes INTEGER,
    trial INTEGER NOT NULL DEFAULT 0,
    threads INTEGER,
    PRIMARY KEY (kind, number)
) WITHOUT ROWID;
CREATE TABLE kind_names (
    kind TEXT PRIMARY KEY, label TEXT NOT NULL, family TEXT NOT NULL, project TEXT NOT NULL
);
CREATE INDEX kinds_by_family ON kind_names (family);

CREATE TABLE submissions (
    token TEXT PRIMARY KEY,
    cluster TEXT NOT NULL,
    environment INTEGER NOT NULL,
    size TEXT NOT NULL,
    attempts TEXT NOT NULL,
    standing TEXT NOT NULL,
    departures TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE peers (
    name TEXT PRIMARY KEY,
    birth TEXT NOT NULL,  -- of its database, whose changes are numbered from 1
    seen INTEGER NOT NULL,  -- the last change that has been copied
    presence TEXT NOT NULL,
    replayed TEXT NOT NULL,  -- the notes in its inbox that the copies reflect
    problem TEXT
) WITHOUT ROWID;

-- When each thing that other hosts must know last changed. It stays empty on a local disk.
CREATE TABLE changes (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    topic TEXT NOT NULL,
    key NOT NULL,
    value TEXT,
    UNIQUE (topic, key)
);

CREATE TABLE batch_news (batch INTEGER PRIMARY KEY, failed_job INTEGER);
CREATE TRIGGER job_ended AFTER UPDATE OF state ON jobs
WHEN old.ended_at IS NULL AND new.ended_at IS NOT NULL AND new.owner IS NULL BEGIN
    INSERT INTO batch_news VALUES (new.batch, CASE WHEN new.state IN ('failed', 'lost') THEN new.id END)
    ON CONFLICT (batch) DO UPDATE SET failed_job = excluded.failed_job
    WHERE failed_job IS NULL AND excluded.failed_job IS NOT NULL;
END;

-- The unfinished batches that have had their first failure.
CREATE TABLE failing_batches (batch INTEGER PRIMARY KEY);

CREATE TABLE notifications (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    environment INTEGER NOT NULL,
    message TEXT NOT NULL,
    due_at REAL NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX notifications_due ON notifications (channel, due_at);

PRAGMA user_version = {VERSION};
"""
