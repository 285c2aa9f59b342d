"""The rules by which releases read each other's values, and the creation of a record."""

import os

import pytest

from jobfit.formats.codec import Undecodable, decode
from jobfit.formats.records import LiveUse
from jobfit.system.files import create_exclusively

FIELDS = {"cpus": 1, "memory_bytes": 2, "peak_bytes": 3, "disk_bytes": 4}


def test_defaults_are_filled_in_and_unknown_fields_passed_over():
    assert decode(LiveUse, {"later": [], "idle": True, **FIELDS}) == LiveUse(1, 2, 3, 4, idle=True)
    assert decode(LiveUse, [1, 2, 3, 4]) == LiveUse(1, 2, 3, 4)


@pytest.mark.parametrize("stored", [[1, 2, 3], {**FIELDS, "cpus": "1"}, {"cpus": 1}, None, "text"])
def test_a_missing_or_mistyped_field_is_damage(stored):
    with pytest.raises(Undecodable):
        decode(LiveUse, stored)


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("has_folder", [False, True])
def test_a_file_has_one_winner_who_can_add_to_it(tmp_path, durable, has_folder):
    path = tmp_path / "folder/record"
    if has_folder:
        path.parent.mkdir()
    with open(create_exclusively(str(path), b"first\n", durable), "wb") as file:
        assert create_exclusively(str(path), b"second\n", durable) is None
        file.write(b"end\n")
    assert path.read_bytes() == b"first\nend\n" and path.stat().st_mode & 0o777 == 0o600
    assert os.listdir(path.parent) == ["record"]
