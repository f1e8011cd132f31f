"""`make bench`: the benchmarks behind docs/performance.md, one after another."""

import argparse
import subprocess
import sys

PARTS = ("overhead", "agent_load", "scale", "history", "soak")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="only this one")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="that part's own")
    arguments, failed = parser.parse_args(), []
    for part in [arguments.part] if arguments.part else PARTS:
        print(f"\n== {part}", flush=True)
        if subprocess.call([sys.executable, "-m", f"benchmarks.{part}", *arguments.options]):
            failed.append(part)
    if failed:
        print(f"\nmissed a target or did not finish: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
