"""The three parts of the example: `cut FASTA BASES`, `count CHUNK` and `merge SHEET`."""

import csv
import sys
from collections import Counter
from pathlib import Path


def sequences(path):
    for record in Path(path).read_text().split(">")[1:]:
        header, *lines = record.splitlines()
        yield header.split()[0], "".join(lines).upper()


def cut(fasta, bases):
    """Writes chunks/N.fa, and a sheet that lists them. A chunk of unknown bases only is left out."""
    Path("chunks").mkdir(exist_ok=True)
    rows = []
    for name, sequence in sequences(fasta):
        for start in range(0, len(sequence), int(bases)):
            piece = sequence[start : start + int(bases)]
            if piece.strip("N"):
                number = len(rows) + 1
                Path(f"chunks/{number}.fa").write_text(f">{name}\n{piece}\n")
                rows.append(f"{number},chunks/{number}.fa\n")
    Path("chunks.csv").write_text("chunk,file\n" + "".join(rows))


def count(chunk):
    for name, sequence in sequences(chunk):
        print(name, sum(map(sequence.count, "GC")), sum(map(sequence.count, "ACGT")), sep="\t")


def merge(sheet):
    strong, known = Counter(), Counter()
    for row in csv.DictReader(Path(sheet).read_text().splitlines()):
        name, gc_bases, all_bases = Path(f"counts/{row['chunk']}.tsv").read_text().split()
        strong[name] += int(gc_bases)
        known[name] += int(all_bases)
    for name, bases in known.items():
        print(name, bases, f"{strong[name] / bases:.3f}", sep="\t")


if __name__ == "__main__":
    {"cut": cut, "count": count, "merge": merge}[sys.argv[1]](*sys.argv[2:])
