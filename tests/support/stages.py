"""Protocols of stages, written from keywords."""

import json


def stage(name, per, run, **keys):
    def toml(value):
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {json.dumps(each)}" for key, each in value.items()) + " }"
        return json.dumps(value)

    fields = {"name": name, "per": per.split() if isinstance(per, str) else per, "run": run, **keys}
    return "[[stage]]\n" + "".join(
        f"{key} = {toml(value)}\n" for key, value in fields.items() if value is not None
    )


def ran(jobfit, *arguments, code=0, **options):
    """Runs p.toml into `out`, and returns the names of the jobs that had an attempt."""
    done = jobfit.run(
        "run-local", "--json", "--protocol", "p.toml", "--out", "out", *arguments, code=code, **options
    )
    return [
        job["name"]
        for job in json.loads(done.stdout)["jobs"]
        if any(step["attempts"] for step in job["steps"])
    ]
