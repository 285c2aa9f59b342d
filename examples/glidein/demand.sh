#!/bin/bash
# Prints a row of demand for each idle job that asks for a glidein. jobfit groups them.
set -euo pipefail

condor_q -allusers -constraint 'JobStatus == 1 && WantGlidein' \
    -autoformat RequestCpus RequestMemory RequestDisk RequestGPUs |
    awk '{ printf "{\"cpus\": %d, \"memory\": %d, \"disk\": %f, \"gpus\": %d}\n", $1, $2, $3 / 1024, $4 }'
