"""What jobfit needs of the operating system: files, processes, cgroups, mounts and text."""
