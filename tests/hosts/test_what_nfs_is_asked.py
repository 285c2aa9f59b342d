"""Which files are opened so that NFS asks its server. That this works is shown by tests/site."""

import os

import pytest

from jobfit.system import nfs


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Takes the folder `nfs` for a mount, and lists what is opened, as paths from the working folder."""
    monkeypatch.chdir(tmp_path)
    for folder in ("nfs/a/deep", "nfs/b", "disk"):
        os.makedirs(folder)
    (tmp_path / "nfs/a/file").touch()
    paths = []
    monkeypatch.setattr(nfs, "nfs_mounts", lambda: (f"{os.getcwd()}/nfs/",))
    monkeypatch.setattr(nfs, "_reopen", lambda path: paths.append(os.path.relpath(path)))
    return paths


def test_a_link_from_a_local_disk_is_followed_and_only_nfs_is_asked(opened):
    os.symlink("../nfs/a/deep", "disk/link")
    assert nfs.fresh("disk/link/../file") == "disk/link/../file"
    assert opened == ["nfs", "nfs/a", "nfs/a/deep", "nfs/a", "nfs/a/file"]


def test_pipes_circles_and_impossible_names_are_left_alone(opened):
    os.mkfifo("nfs/pipe")
    os.symlink("circle", "nfs/circle")
    for name in ("pipe", "circle", "absent/file", "nul\0", "long" * 100):
        nfs.fresh(f"nfs/{name}")
    assert set(opened) == {"nfs"}


def test_only_within_one_look_is_an_answer_kept(opened):
    with nfs.one_look():
        nfs.fresh("nfs/a")
        nfs.fresh("nfs/a/file")
    nfs.fresh("nfs/a")
    assert opened == ["nfs", "nfs/a", "nfs/a/file", "nfs", "nfs/a"]


def test_a_glob_is_asked_about_wherever_it_will_look(opened):
    nfs.fresh_pattern("*/absent", "nfs")
    assert set(opened) == {"nfs", "nfs/a", "nfs/b"}
