"""Makes status.svg: `jobfit status` on a terminal of 80 columns, during a real run of variant calling.

Run it with the Python that has jobfit installed. It needs what examples/variant-calling needs.
"""

import contextlib
import html
import json
import os
import pty
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.color import Color
from rich.console import Console
from rich.text import Text

DOCS = Path(__file__).resolve().parent
EXAMPLE = DOCS.parent / "examples" / "variant-calling"
JOBFIT = Path(sys.executable).with_name("jobfit")
COLUMNS, CELL, LINE, MARGIN = 80, 8.4, 19, 20
COLOURS = {"red": "#ff7b84", "green": "#62d196", "yellow": "#e9c46a", "magenta": "#d2a8ff", "cyan": "#62c6f0"}


def jobfit(*args):
    return subprocess.check_output([JOBFIT, *args], text=True)


def write_sheet():
    """Samples of unequal size. Two have mates that do not belong together, so bwa rejects them."""
    rows = ["sample,r1,r2"]
    for number in range(1, 41):
        name = f"lambda{number:02}"
        for mate in (1, 2):
            source = "s5" if mate == 2 and number in (3, 5) else "s6"
            reads = Path(f"reads/{source}_{mate}.fq.gz").read_bytes()
            Path(f"{name}_{mate}.fq.gz").write_bytes(reads * (4 + number * 3 % 7))
        rows.append(f"{name},{name}_1.fq.gz,{name}_2.fq.gz")
    Path("samples.csv").write_text("\n".join(rows))


def status_on_a_terminal():
    reader, writer = pty.openpty()
    status = subprocess.Popen([JOBFIT, "status"], stdout=writer)
    os.close(writer)
    output = b""
    with open(reader, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while block := terminal.read(4096):
            output += block
    status.wait()
    return output.decode().replace("\r\n", "\n").rstrip()


def is_under_way():
    queue = json.loads(jobfit("status", "--json", "--summary"))
    if "waiting" not in queue["counts"]:
        sys.exit(f"the run ended before there was a picture to take: {queue['counts']}")
    return queue["counts"].get("done", 0) >= 7 and queue["counts"].get("failed") == 2


def has_every_figure(screen):
    text = Text.from_ansi(screen).plain
    return " left" in text and " - of " not in text and " 1 running" not in text and "RUNNING" in text


def as_svg(screen):
    """Each run of text is pinned to its cells, so that columns line up in any monospaced font."""
    console, lines, parts = Console(), Text.from_ansi(screen).split(), []
    fills = {Color.parse(name).number: fill for name, fill in COLOURS.items()}
    for row, line in enumerate(lines):
        column, y = 0, MARGIN + LINE * row + 14
        for text, style, _ in line.render(console):
            fill = fills.get(style.color.number) if style and style.color else None
            fill = fill or ("#7f8a9d" if style and style.dim else "#e2e6ee")
            x = MARGIN + CELL * (column + len(text) - len(text.lstrip()))
            column, text = column + len(text), text.strip()
            if text:
                bold = ' font-weight="bold"' if style and style.bold else ""
                place = f'x="{x:.1f}" y="{y}" textLength="{CELL * len(text):.1f}"'
                words = html.escape(text).replace(" ", "&#160;")
                parts.append(f'<text {place} fill="{fill}"{bold}>{words}</text>')
    width, height = round(2 * MARGIN + CELL * COLUMNS), 2 * MARGIN + LINE * len(lines)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            f' viewBox="0 0 {width} {height}" font-family="Menlo, DejaVu Sans Mono, Consolas, monospace"'
            ' font-size="14">',
            "<title>jobfit status</title>",
            '<rect width="100%" height="100%" rx="10" fill="#161b24"/>',
            *parts,
            "</svg>\n",
        ]
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.pop("NO_COLOR", None)
        os.environ.update(JOBFIT_STATE_DIR=f"{folder}/state", JOBFIT_CONFIG=f"{folder}/config.toml")
        os.environ.update(JOBFIT_HOST="ws1", TERM="xterm", LC_ALL="C.UTF-8", COLUMNS=str(COLUMNS), LINES="40")
        Path("config.toml").write_text(f'[pool]\ncpus = {min(os.cpu_count(), 4)}\nmem = "1G"\n')
        subprocess.run([EXAMPLE / "prepare.sh", "."], check=True)
        write_sheet()
        try:
            jobfit("submit", "--wait", "--name", "index", "--", "bwa", "index", "ref/lambda.fa")
            sheet = ("--samples", "samples.csv", "--ref", "ref=ref/lambda.fa", "--out", "results")
            jobfit("submit", "--protocol", EXAMPLE / "call.toml", *sheet)
            while not (is_under_way() and has_every_figure(screen := status_on_a_terminal())):
                time.sleep(0.5)
        finally:
            jobfit("kill", "--all")
            jobfit("worker", "--stop")
    assert folder not in screen
    (DOCS / "status.svg").write_text(as_svg(f"$ jobfit status\n{screen}"), encoding="utf-8")


if __name__ == "__main__":
    main()
