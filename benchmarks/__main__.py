"""`make bench`: the benchmarks behind docs/performance.md, one after another."""

import argparse
import subprocess
import sys

PARTS = {
    "overhead": "a real job with and without rankwatch (15 min)",
    "agent_load": "the agent on a crowded node (1 min)",
    "scale": "the server under a simulated cluster (13 min)",
    "history": "lists and `why` with 10,000 runs (3 min)",
    "soak": "memory while jobs come and go (8 min)",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parts = "; ".join(f"{name}: {what}" for name, what in PARTS.items())
    parser.add_argument("part", nargs="?", choices=PARTS, help=f"only this one. {parts}")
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
