"""Run as the first process of new pid and mount namespaces: starts Ray there, as `up` does."""

import os
import subprocess
import sys
from pathlib import Path

from rankwatch.local.ray_head import RayHead, temp_dir_for

SHM_BYTES = 1 << 30


def main(home, port):
    temp_dir_for(home).mkdir(mode=0o700)
    for point, options in (temp_dir_for(home), "mode=700"), ("/dev/shm", f"size={SHM_BYTES}"):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", point], check=True)
    RayHead(home, os.environ, cpus=4, port=port).wait_until_ready()
    print("ready", flush=True)
    while True:
        os.wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
