"""Which file system holds a path."""

import os
import re

MOUNT_TABLE = "/proc/self/mounts"
LOCAL_FILE_SYSTEMS = (
    *("apfs", "bcachefs", "btrfs", "ecryptfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "hfs"),
    *("jfs", "ntfs3", "overlay", "ramfs", "reiserfs", "tmpfs", "vfat", "xfs", "zfs"),
)


def file_system_type(path: str, mount_table: str = MOUNT_TABLE) -> str:
    """Names the type of the mount that holds a real path, or will hold it."""
    mounts = types_by_mount_point(mount_table)
    while path not in mounts and path != "/":
        path = os.path.dirname(path)
    return mounts.get(path, "unknown")


def types_by_mount_point(mount_table: str = MOUNT_TABLE) -> dict[str, str]:
    """Lists the mounts' types. psutil serves only where there is no /proc, since it loads slowly."""
    try:
        with open(mount_table, "rb") as file:
            rows = [os.fsdecode(line).split(" ") for line in file]
    except FileNotFoundError:
        import psutil

        return {partition.mountpoint: partition.fstype for partition in psutil.disk_partitions(all=True)}
    return {_unescaped(row[1]) if "\\" in row[1] else row[1]: row[2] for row in rows}


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), text)
