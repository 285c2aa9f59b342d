"""The sizes past which input is refused."""

MAX_JOBS = 2_000_000
MAX_LIST_BYTES = 512 << 20  # a sheet or a command file
MAX_TEXT_FILE_BYTES = 4 << 20  # a protocol or a configuration
MAX_STEPS = 1_000
MAX_NESTED_DEFAULTS = 32  # {a||{b||...}}
MAX_WORKBOOK_CELLS = 10_000_000
MAX_WORKBOOK_ROWS, MAX_WORKBOOK_COLUMNS = 1 << 20, 1 << 14  # as in Excel
