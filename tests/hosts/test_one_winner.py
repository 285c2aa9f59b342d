"""Hosts that ask for one name at the same moment."""

from pathlib import Path

import pytest

HOSTS = [{"JOBFIT_HOST": name} for name in "abc"]


def at_once(jobfit, *options):
    started = [jobfit.start("submit", "--no-worker", *options, env=host) for host in HOSTS]
    return [(*process.communicate(), process.returncode) for process in started]


@pytest.mark.slow
@pytest.mark.parametrize("are_known", [True, False])
def test_a_unique_key_and_an_out_have_one_winner(jobfit, are_known):
    jobfit.write("p.toml", '[[step]]\nrun = "true"')
    if are_known:
        at_once(jobfit, "--barrier")
    for round_number in range(4):
        results = at_once(jobfit, "--unique", f"key{round_number}", "--", "true")
        assert len({(ids, code) for ids, _, code in results}) == 1, results
        results = at_once(jobfit, "--protocol", "p.toml", "--out", f"out{round_number}")
        assert sorted(code for _, _, code in results) == [0, 2, 2], results
        assert (jobfit.dir / f"out{round_number}/.jobfit/out").exists()


@pytest.mark.slow
def test_a_key_is_free_again_when_its_job_has_ended(jobfit):
    ids = [jobfit.submit_one("--wait", "--unique", "key", "--", "true", env=host) for host in HOSTS * 2]
    assert len(set(ids)) == 6


def test_a_claim_of_which_nothing_more_was_heard_is_named(jobfit):
    jobfit.submit("--wait", "--unique", "key", "--", "true", env=HOSTS[0])
    (claim,) = Path(jobfit.state, "claims").glob("*/1")
    claim.write_text('{"host": "a", "birth": "other", "change": 99, "at": 1}')
    jobfit.submit("--wait", "--unique", "key", "--", "true", env=HOSTS[1])

    birth = next((jobfit.state / "hosts/a/view").iterdir()).name.split(".")[0]
    claim.write_text(f'{{"host": "a", "birth": "{birth}", "change": 9999, "at": 1}}')
    refused = jobfit.run("submit", "--unique", "key", "--", "true", env=HOSTS[1], code=3)
    assert str(claim) in refused.stderr
