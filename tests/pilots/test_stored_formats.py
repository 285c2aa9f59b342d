"""Pilots outlive an upgrade, so their files cross between releases."""

import json

import pytest

from jobfit.formats.fleets import read_spec, read_status
from jobfit.formats.offers import Offers
from jobfit.model.resources import Resources
from support.clusters import until
from support.pilots import SMALL, configure_pilots


def offered_behind_a_full_queue(site, count):
    configure_pilots(site, {**SMALL, "max_total": 1})
    (site.queue / "full").touch()
    site.submit("--cpus", "1", "--sweep", f"n=1..{count}", "-c", "echo {n} >> ran")
    until(site.queued)
    site.jobfit("worker", "--stop")
    offers = sorted(site.state.glob("hosts/*/pilots/*/offers/*"))
    assert len(offers) == count
    return offers


@pytest.mark.slow
def test_a_pilot_runs_an_offer_of_the_first_release_and_skips_those_that_it_cannot_decode(site):
    damaged, too_new, old = offered_behind_a_full_queue(site, 3)
    assert not old.name[0].isdigit(), "a pilot of the first release would list it, and crash"
    damaged.write_text('{"need": "much"}')
    too_new.write_text(json.dumps({**json.loads(too_new.read_text()), "version": 99}))
    fields = json.loads(old.read_text())
    name = old.name.removeprefix("v2_")
    del fields["version"]
    fields |= {"ticket": [*map(int, name.split("_"))], "need": [1000, 1 << 20, 0, 0]}
    old.with_name(name).write_text(json.dumps(fields))
    old.unlink()
    (site.queue / "full").unlink()
    site.until_state(3, "done")
    assert (site.home / "ran").read_text().split() == ["3"]
    site.jobfit("wait", "--all")
    assert sorted((site.home / "ran").read_text().split()) == ["1", "2", "3"]


def test_the_files_of_a_pilot_of_the_first_release_are_read(tmp_path):
    amounts = {"shape": [2000, 9, 0, 1], "least": [0, 0, 0, 0], "most": [2000, 9, 5, 1]}
    times = {"lifetime_s": 540.0, "retire_s": 120.0, "idle_exit_s": 1}
    (tmp_path / "brief.json").write_text(json.dumps({"partition": "1", **amounts, **times}))
    (tmp_path / "note-0").write_text('{"room": [1000, 5, 0, 0], "steps": 3, "ending": null, "failed": false}')
    (tmp_path / "claims").mkdir()
    (tmp_path / "claims" / "1_-5_7_2@jf-0123456789ab.0").touch()
    assert read_spec(str(tmp_path)).shape == Resources(millicpus=2000, memory_bytes=9, gpus=1)
    status = read_status(str(tmp_path), 0)
    assert (status.steps, status.free) == (3, Resources()), "it cannot take new offers, so it has no room"
    ((ticket, pilot),) = Offers(str(tmp_path)).claims().items()
    assert (str(ticket), ticket.job, ticket.serial, pilot) == ("1_-5_7_2", 7, 2, "jf-0123456789ab.0")
