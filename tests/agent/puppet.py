"""A process that evaluates what a test sends it, and ends when the test closes the pipe."""

import ctypes
import json
import os
import signal
import sys

PR_SET_NAME = 15
# It stays the test's, whatever is mounted there later.
PROC = os.open("/proc", os.O_PATH)


def outer_pid():
    return int(os.readlink("self", dir_fd=PROC))


def pose(*arguments):
    """Overwrites this process's name and arguments, as Ray's setproctitle does."""
    with open("/proc/self/stat") as stat:
        start, end = map(int, stat.read().rpartition(")")[2].split()[45:47])
    title = os.fsencode("\0".join(arguments))
    assert len(title) < end - start
    ctypes.memmove(start, title.ljust(end - start, b"\0"), end - start)
    ctypes.CDLL(None).prctl(PR_SET_NAME, os.fsencode(os.path.basename(arguments[0])))


def fork(pipes):
    if os.fork() == 0:
        serve(pipes)


def serve(pipes):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Children are reaped at once.
    scope = dict(globals())
    with open(f"{pipes}.in") as requests, open(f"{pipes}.out", "w", buffering=1) as replies:
        for line in requests:
            print(json.dumps(eval(json.loads(line), scope), default=repr), file=replies)
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
