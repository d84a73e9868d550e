"""Runs a program in a network namespace that has only loopback, where Ray and Dask reach nothing.

As a script, it is the namespace's first process: it brings loopback up and runs its arguments.
"""

import fcntl
import socket
import struct
import subprocess
import sys

# Ending the first process of a namespace of process ids ends all others in it.
UNSHARE = "unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "DASK_DISTRIBUTED__DIAGNOSTICS__NVML": "False"}

_SET_FLAGS, _UP = 0x8914, 0x1


def command(*args):
    return [*UNSHARE, sys.executable, __file__, *map(str, args)]


def why_not():
    """None if such a namespace can be made here."""
    try:
        result = subprocess.run(command("-c", "pass"), capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return result.stderr.strip() or "unshare failed" if result.returncode else None


if __name__ == "__main__":
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    routes = open("/proc/net/route").read().splitlines()[1:]  # noqa: SIM115
    assert not routes and [name for _, name in socket.if_nameindex()] == ["lo"], "not isolated"
    sys.exit(subprocess.run([sys.executable, *sys.argv[1:]]).returncode)
