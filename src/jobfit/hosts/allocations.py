"""Asks Slurm whether an allocation that has fallen silent has ended, which spares five minutes of doubt."""

import contextlib
import time

from jobfit.formats.layout import allocation_number
from jobfit.queue.db.store import Store
from jobfit.queue.sharing.peers import HEARTBEAT_S, Peer, known_peers, save_peer


def notice_ended_allocations(store: Store) -> bool:
    """Marks the allocations that ended before their worker could say so. Returns whether there were any."""
    if time.monotonic() < (store.recall("next look at allocations") or 0) or store.is_in_memory:
        return False
    store.remember("next look at allocations", time.monotonic() + HEARTBEAT_S)
    silent = {name: peer for name, peer in known_peers(store).items() if _is_in_doubt(peer)}
    if not (silent and store.caller.which("squeue")):
        return False
    from jobfit.schedulers.arrays import NoAnswer
    from jobfit.schedulers.slurm import ended_jobs

    with contextlib.suppress(NoAnswer):
        ended = ended_jobs(store.caller.environment)
        with store.transaction():
            peers = [p for p in known_peers(store).values() if p == silent.get(p.name)]
            peers = [peer for peer in peers if allocation_number(peer.name) in ended]
            for peer in peers:
                save_peer(store, peer._replace(presence=peer.presence._replace(has_ended=True)))
        return bool(peers)
    return False


def _is_in_doubt(peer: Peer) -> bool:
    is_silent = peer.presence.worker != "stopped" and peer.age_s > HEARTBEAT_S + 1
    return bool(allocation_number(peer.name)) and is_silent and not peer.is_over
