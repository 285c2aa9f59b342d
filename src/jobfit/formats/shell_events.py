"""What a shell line tells its keeper, on a pipe. Each event is words, with a NUL after them.

started PID OF KIND LABEL  the minder PID looks after the process OF; KIND is background, input or output
ended PID CODE             that command has ended
taken PID                  its status does not count: the line took it or ended it, or its reader had left
took CODE                  the line took this status from one of them, as `wait -n` does
killing 0                  the line ends processes by name, which may be among them
stopped N CODE... COMMAND  `bash -e` ends the line at a pipe of N parts, of which COMMAND is the last
"""

DESCRIPTOR = 29
"""The pipe's number in the line's processes. Scripts tend to use those below 10, and round ones."""
LAST_PID = "${_jobfit_pids[${!:-0}]:-$!}"
"""This stands for `$!` in the line that runs, and gives the pid of the command in place of its minder's."""
