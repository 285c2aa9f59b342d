"""Every setting's value, and where it came from."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jobfit.formats.layout import find_layout
from jobfit.model.secrets import mask
from jobfit.model.table import Table
from jobfit.model.text import as_unicode
from jobfit.model.units import format_duration, format_size, from_millicpus
from jobfit.operations.pool import current_pool
from jobfit.queue.db.store import Store
from jobfit.queue.worker_lock import instructions_for, pool_of_worker, worker_pid
from jobfit.settings.clusters import ClusterSettings
from jobfit.settings.config import Config, config_path, read_config_file
from jobfit.settings.notify import NotifySettings
from jobfit.settings.pool import Pool, find_pool
from jobfit.system import hardware
from jobfit.system.caller import Caller

_OPTIONAL = ("clusters.", "notify.mail.")
"""Under these, a key that is not set is not worth a line."""


class Setting(NamedTuple):
    key: str
    value: Any
    """This goes into the JSON, where sizes are bytes and times are seconds."""
    text: str
    source: str


def places(caller: Caller) -> list[Setting]:
    path, root = config_path(caller), find_layout(caller).root
    shown = path if os.path.lexists(path) else f"none at {path}"
    return [
        Setting("configuration", path, shown, _variable_among(caller, "JOBFIT_CONFIG", "XDG_CONFIG_HOME")),
        Setting("state", root, root, _variable_among(caller, "JOBFIT_STATE_DIR", "XDG_STATE_HOME")),
    ]


def settings_in_force(store: Store, config: Config) -> list[Setting]:
    written = set(_dotted_keys(read_config_file(store.caller).values))
    pool = current_pool(store, config)
    sources = _pool_sources(store, config, pool)
    settings = [
        _plain("default_cluster", config.default_cluster),
        *_of_pool(pool),
        _time("worker.idle_exit", config.idle_exit_s),
        _time("worker.kill_grace", config.kill_grace_s),
        _size("worker.log_cap", config.log_cap_bytes),
        _plain("environment.exclude", config.excluded_variables),
        _plain("folders.uploads", config.uploads),
        _plain("folders.user_bin", config.user_bin),
        *(_plain(f"references.{name}", path) for name, path in config.references.items()),
        *_of_notify(config.notify),
        *(setting for cluster in config.clusters.values() for setting in _of_cluster(cluster)),
    ]
    return [
        setting._replace(source=sources.get(setting.key, "file" if setting.key in written else "default"))
        for setting in settings
        if setting.key in written or setting.text != "none" or not setting.key.startswith(_OPTIONAL)
    ]


def _of_pool(pool: Pool) -> Iterator[Setting]:
    yield _plain("pool.cpus", from_millicpus(pool.millicpus))
    yield _plain("pool.guaranteed_cpus", from_millicpus(pool.guaranteed_millicpus))
    yield _size("pool.mem", pool.memory_bytes)
    yield _size("pool.disk", pool.disk_bytes or None, "whatever is free")
    yield _plain("pool.gpus", pool.gpu_ids)
    yield _plain("pool.scale", pool.scale)
    yield _plain("pool.resources", dict(pool.named))
    yield _time("pool.reserve_after", pool.reserve_after_s)
    yield _plain("pool.use_slack", pool.use_slack)
    yield _plain("pool.avoid_busy_gpus", pool.avoid_busy_gpus)


def _pool_sources(store: Store, config: Config, pool: Pool) -> dict[str, str]:
    """Names the source of each key whose value may be neither the file's nor a fixed default."""
    told = instructions_for(store, worker_pid(store.layout))
    here = find_pool(told.over(config.pool), with_gpus=False)
    sources = {} if config.pool.gpu_ids is not None else {"pool.gpus": "machine"}
    for key, value, value_here, by_command, by_file in (
        ("cpus", pool.millicpus / 1000, here.millicpus / 1000, told.cpus, config.pool.cpus),
        ("mem", pool.memory_bytes, here.memory_bytes, told.memory_bytes, config.pool.memory_bytes),
    ):
        if value != value_here and pool_of_worker(store):
            sources[f"pool.{key}"] = "running worker"
        elif (asked := by_command or by_file) and asked - value < 0.001:
            sources[f"pool.{key}"] = f"worker --{key}" if by_command else "file"
        else:
            is_login_node = key == "cpus" and value < round(hardware.cpu_limit(store.caller).amount, 3)
            sources[f"pool.{key}"] = "login node" if is_login_node else "machine"
    if told.disk_bytes:
        sources["pool.disk"] = "worker --disk"
    return sources


def _of_notify(notify: NotifySettings | None) -> Iterator[Setting]:
    yield _plain("notify.command", notify and notify.command)
    if notify:
        yield _plain("notify.on", notify.events)
        yield _time("notify.timeout", notify.timeout_s)
    if not (notify and notify.mail):
        yield _plain("notify.mail", None)
        return
    mail, server = notify.mail, notify.mail.server
    values: dict[str, Any] = {"to": mail.recipients, "from": mail.sender}
    if server:
        values |= {"server": f"{server.host}:{server.port}", **server._asdict()}
        del values["host"], values["port"]
    else:
        values["sendmail"] = mail.sendmail or "sendmail"
    yield from (_plain(f"notify.mail.{key}", value) for key, value in values.items())


def _of_cluster(cluster: ClusterSettings) -> Iterator[Setting]:
    prefix = f"clusters.{cluster.name}."
    for field, value in cluster._asdict().items():
        if field.endswith("_bytes"):
            yield _size(prefix + field.removesuffix("_bytes").replace("memory", "mem"), value)
        elif field.endswith("_s"):
            yield _time(prefix + field.removesuffix("_s"), value)
        elif field != "name":
            yield _plain(prefix + field, value)


def _plain(key: str, value: Any) -> Setting:
    value = json.loads(
        json.dumps(as_unicode(mask(value)) if isinstance(value, str) else value, default=_as_dict)
    )
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return Setting(key, value, "none" if value in (None, [], {}) else text, "")


def _as_dict(value: Table | Mapping[str, Any]) -> dict[str, Any]:
    return dict(value.values if isinstance(value, Table) else value)


def _size(key: str, size_bytes: int | None, unset: str = "none") -> Setting:
    return Setting(key, size_bytes, unset if size_bytes is None else format_size(size_bytes), "")


def _time(key: str, seconds: float | None) -> Setting:
    return Setting(key, seconds, "none" if seconds is None else format_duration(seconds), "")


def _dotted_keys(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{key}.")


def _variable_among(caller: Caller, own: str, standard: str) -> str:
    if caller.environment.get(own):
        return f"${own}"
    return f"${standard}" if os.path.isabs(caller.environment.get(standard, "")) else "default"
