"""Tells a flag with one dash, such as `-name`, from a letter with a value joined to it, such as `-pSECRET`.

Only the program knows which it is, so a word counts as a flag's name only if it is a common one.
"""

import re

_LONGEST_CLUSTER = 3  # as in `tar -xzf` and `java -Xmx4g`
_COMMON_WORDS = frozenset(
    """acodec align alpha annotation archive args batch beta block build cache check chunk class
    classpath codec color command compress config cores count cpus crop cutoff data dbtype debug deffnm
    delete density depth device dir entry epochs error evalue exec execdir fasta fastq file files filter
    force format frames gamma genome gpus group help hits hsps iname index infile input iter iterations
    jobs length level limit list log loglevel map matrix max maxdepth maxwarn mem memory method min
    mindepth mode model mtime name newer nodesktop nodisplay nosplash nsteps nthreads ntmpi ntomp num
    out outdir outfile outfmt output params path port prefix preset print printf procs profile prune
    quality query quiet rate reads ref reference regex region remote report resize resume runs sample
    scale seed seqs server size sort start steps strand subject target task temp thread threads
    threshold time timeout type vcodec verbose version width window with word work workers""".split()  # noqa: SIM905
)


def is_flag_name(word: str) -> bool:
    """Tells whether the word after a single dash is a flag's name, with no value joined to it."""
    parts = re.split(r"[_:.-]", word.lower())
    is_cluster = len(word) <= _LONGEST_CLUSTER and word[:1] not in "pP"  # That is the letter of passwords.
    return is_cluster or all(part in _COMMON_WORDS or len(part) == 1 for part in parts)


def flag_of(word: str) -> str:
    """Returns the letters with which a flag begins, dashes included, or nothing if the word is no flag."""
    match = re.match(r"--[A-Za-z][\w-]*|-[A-Za-z@][A-Za-z_]*", word)
    return match[0] if match else ""
