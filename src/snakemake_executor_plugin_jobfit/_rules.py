"""What a Snakemake job means to jobfit: its kind, what it is learned from, and what it declares."""

import math
import os
import shlex
import zlib
from typing import Any

from jobfit.api.calls import FunctionCall
from jobfit.model.text import printable
from jobfit.model.units import MIB

# Each option of `submit` comes from the first of its resources that the job has.
_LEARNED = {"mem": "mem_mb", "disk": "disk_mb", "time": "runtime"}
_PASSED_ON = {
    "gpus": ("gpu", "nvidia_gpu"),
    "queue": ("queue", "slurm_partition"),
    "account": ("slurm_account",),
}


def parts_of(job: Any) -> list[Any]:
    return sorted(job.jobs, key=lambda each: each.rule.name) if job.is_group() else [job]


def name_of(job: Any) -> str:
    return "+".join(dict.fromkeys(each.rule.name for each in parts_of(job)))


def kind_of(job: Any) -> str:
    """Returns the kind under which the job is learned: its rules' names, and a checksum of what they run."""
    rules = dict.fromkeys(each.rule for each in parts_of(job))
    texts = (str(rule.shellcmd or rule.wrapper or (rule.script, rule.snakefile)) for rule in rules)
    return f"snakemake {name_of(job)} @{zlib.crc32(os.fsencode(' '.join(texts))):08x}"


def label_of(job: Any) -> str:
    """Returns a name made of the job's rules and wildcards, unique in a workflow and the same in each run."""
    pairs = {f"{key}={value}": None for each in parts_of(job) for key, value in each.wildcards_dict.items()}
    return printable(name_of(job) + (f"[{','.join(sorted(pairs))}]" if pairs else ""))


def target_words(job: Any) -> str:
    """Names the job for the Snakemake that runs it. Snakemake's own quoting spoils some wildcards."""
    parts = parts_of(job)
    if any(set(",'\"") & set(str(value)) for each in parts for value in each.wildcards_dict.values()):
        return shlex.join(str(path) for each in parts for path in each.output)
    targets = (
        f"{each.rule.name}:{','.join(f'{key}={value}' for key, value in each.wildcards_dict.items())}"
        for each in parts
    )
    return shlex.join(["--target-jobs", *targets])


def call_for(job: Any, line: str) -> FunctionCall:
    """Returns the call that runs a job's shell line. It is `os.execv`, so no Python stays in between."""
    parts = parts_of(job)
    wildcards = {"jobs": str(len(parts))} if job.is_group() else job.wildcards_dict
    inputs = dict.fromkeys(os.path.abspath(path) for each in parts for path in each.input)
    values = {key: text for key, value in wildcards.items() if (text := str(value)).isprintable()}
    files = [path for path in inputs if os.path.isfile(path)]
    return FunctionCall(("/bin/sh", ["sh", "-c", line]), {}, values, files, label_of(job))


def needs_of(job: Any, defaults: Any, most_cpus: float | None) -> dict[str, Any]:
    """Returns keywords of `submit`. What only Snakemake's defaults say is left to be learned."""
    resources, needs = job.resources, dict[str, Any]()
    if job.threads > 1:
        needs["cpus"] = min(job.threads, most_cpus or job.threads)
    for option, name in _LEARNED.items():
        is_own = all(_declares(each.rule, name, defaults) for each in parts_of(job))
        if is_own and isinstance(amount := resources.get(name), int) and amount > 0:
            needs[option] = f"{amount}m" if option == "time" else f"{math.ceil(amount * 1e6 / MIB)}M"
    for option, names in _PASSED_ON.items():
        value = next(filter(None, map(resources.get, names)), None)
        needs |= {option: value} if value and (option == "gpus" or most_cpus is None) else {}
    if "gpus" in needs and (model := resources.get("gpu_model")):
        needs["gpus"] = f"{model}:{needs['gpus']}"
    return needs


def _declares(rule: Any, name: str, defaults: Any) -> bool:
    """Tells whether a rule sets this resource itself, and does not merely inherit the default."""
    return name in rule.resources and not (name in defaults and rule.resources[name] == defaults[name])
