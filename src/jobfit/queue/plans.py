"""Plans, environments and jobs' own values as JSON. What many jobs share is stored once."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any

from jobfit.formats.codec import to_json
from jobfit.formats.plans import (
    plan_from_json,
    plan_to_json,
)
from jobfit.model.plan import Plan
from jobfit.queue.store import Store


def save_plan(store: Store, plan: Plan) -> int:
    return _save(store, plan_to_json(plan))


def load_plan(store: Store, plan_id: int) -> Plan:
    key = ("plan", plan_id)
    plan: Plan = store.recall(key) or store.remember(key, plan_from_json(_load(store, plan_id)))
    return plan


def save_environment(store: Store, environment: Mapping[str, str]) -> int:
    return _save(store, dict(sorted(environment.items())))


def load_environment(store: Store, environment_id: int) -> Mapping[str, str]:
    key = ("environment", environment_id)
    environment: Mapping[str, str] = store.recall(key) or store.remember(key, _load(store, environment_id))
    return environment


def _save(store: Store, document: Mapping[str, Any]) -> int:
    body = to_json(document)
    row = (zlib.crc32(body.encode()), body)
    known = store.value("SELECT id FROM documents WHERE checksum = ? AND body = ?", row)
    return int(
        known or store.execute("INSERT INTO documents (checksum, body) VALUES (?, ?)", row).lastrowid or 0
    )


def _load(store: Store, document_id: int) -> Any:
    return json.loads(store.value("SELECT body FROM documents WHERE id = ?", (document_id,)))
