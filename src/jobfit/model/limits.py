"""The sizes past which input is refused."""

MAX_JOBS = 2_000_000
MAX_LIST_BYTES = 512 << 20  # a sheet or a command file
MAX_TEXT_FILE_BYTES = 4 << 20  # a protocol or a configuration
MAX_STEPS = 1_000
