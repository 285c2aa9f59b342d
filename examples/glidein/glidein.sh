#!/bin/bash
# Joins the pool that CONDOR_CONFIG names, with one slot the size of this pilot, and leaves when idle.
set -euo pipefail

pool_config=${CONDOR_CONFIG:-/etc/condor/condor_config}
master=$(condor_config_val MASTER)
cd "$JOBFIT_PILOT_DIR"
mkdir log spool execute lock

cat >condor_config <<END
include : $pool_config

LOCAL_DIR = $PWD
LOG = $PWD/log
SPOOL = $PWD/spool
EXECUTE = $PWD/execute
RUN = $PWD/lock
LOCK = $PWD/lock
DAEMON_LIST = MASTER STARTD
MASTER_NAME = $JOBFIT_PILOT_ID
STARTD_NAME = $JOBFIT_PILOT_ID
# On the collector's own host, a second master must not pass for one of its family.
SEC_USE_FAMILY_SESSION = false

NUM_CPUS = $JOBFIT_PILOT_CPUS
MEMORY = $JOBFIT_PILOT_MEMORY_MB
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true

IsGlidein = true
STARTD_ATTRS = \$(STARTD_ATTRS) IsGlidein
START = TARGET.WantGlidein =?= true && time() < $(($(date +%s) + JOBFIT_PILOT_RETIRE_SECONDS))
STARTD_NOCLAIM_SHUTDOWN = $JOBFIT_PILOT_IDLE_SECONDS
END

CONDOR_CONFIG=$PWD/condor_config exec "$master" -f
