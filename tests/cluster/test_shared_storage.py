"""The warning about storage that nodes probably can't see."""

from jobfit.model.table import Table
from jobfit.schedulers.storage import storage_warning
from jobfit.settings.clusters import read_cluster

MOUNTS = """\
/dev/sda1 / ext4 rw 0 0
nas:/home /lab\\040home nfs4 rw 0 0
tmpfs /lab\\040home/cache tmpfs rw 0 0
"""


def warning(tmp_path, paths, **keys):
    (tmp_path / "mounts").write_text(MOUNTS)
    return storage_warning(read_cluster("slurm", Table(keys, "")), paths, str(tmp_path / "mounts"))


def test_only_paths_on_this_hosts_own_disks_are_named(tmp_path):
    paths = {"A": "/lab home/me", "B": "/lab home/cache/x", "C": "/lab homework", "D": "/usr/bin/env"}
    assert "holds B (/lab home/cache/x) and C (/lab homework). " in warning(tmp_path, paths)


def test_a_site_can_vouch_for_a_path(tmp_path):
    assert warning(tmp_path, {"A": "/export/me"})
    assert warning(tmp_path, {"A": "/export/me"}, shared_paths=["/export"]) is None
