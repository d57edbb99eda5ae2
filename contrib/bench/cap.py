"""A limit on the memory of a daemon and its scripts."""

import contextlib
import os
import re
from pathlib import Path

import checkout  # noqa: F401
from harness import FROUTERD, wait_until


@contextlib.contextmanager
def capped(megabytes):
    """Gives a command for `Box.launch`, and a function that says what kind of cap held."""
    size = megabytes * 2**20
    with contextlib.ExitStack() as stack:
        try:
            folder, peak_file = stack.enter_context(_cgroup(size))
        except OSError as error:
            set_up = f"ulimit -d {size // 1024}"
            kind = f"RLIMIT_DATA for each process, since no cgroup could be made ({error.strerror})"
            yield _after(set_up), lambda: kind
        else:
            peak = folder / peak_file
            yield (
                _after(f'echo $$ > "{folder}/cgroup.procs"'),
                lambda: (
                    f"a cgroup, which peaked at {int(peak.read_text()) / 2**20:.0f} MiB with the page cache"
                ),
            )


def _after(set_up):
    return ["sh", "-ec", f'{set_up}; exec "$@"', "-", *FROUTERD]


@contextlib.contextmanager
def _cgroup(size):
    """Inside our own, so that whatever limits us still holds. It has no swap."""
    own = Path("/proc/self/cgroup").read_text()
    if found := re.search(r":memory:(.*)", own):
        parent, peak_file = f"memory{found[1]}", "memory.max_usage_in_bytes"
        limits = {"memory.limit_in_bytes": size, "memory.swappiness": 0}
    else:
        parent, peak_file = own.partition("0::/")[2].strip(), "memory.peak"
        limits = {"memory.max": size, "memory.swap.max": 0}
    folder = Path("/sys/fs/cgroup", parent, f"frouter-soak-{os.getpid()}")
    folder.mkdir()
    try:
        for name, value in limits.items():
            (folder / name).write_text(str(value))
        yield folder, peak_file
    finally:
        wait_until(lambda: not (folder / "cgroup.procs").read_text(), seconds=70)  # A script may linger.
        folder.rmdir()
