"""Exports of the scenarios, which `make test` replays. RECORD_HOSTS=1 renews them."""

import json
import os
import sys
from pathlib import Path

from tests.hosts.network import ROOT

FOLDER = Path(__file__).with_name("recorded")


def keep(name, training):
    """Only the attempt that took the fault, and no path of this machine."""
    if not os.environ.get("RECORD_HOSTS"):
        return
    path = training.client.export(training.id, training.rig.folder / "export", overwrite=True)
    text = path.read_text()
    plain = {sys.prefix: "/venv", sys.base_prefix: "/python", ROOT: "/src", training.rig.folder: ""}
    for ours, theirs in plain.items():
        text = text.replace(f"{ours}/", f"{theirs}/")
    header, *records = map(json.loads, text.splitlines())
    records = [record for record in records if _attempt_of(record) in (None, training.attempt)]
    header["rankwatchExport"]["recordCount"] = len(records)
    lines = (json.dumps(line, separators=(",", ":")) + "\n" for line in (header, *records))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.jsonl").write_text("".join(lines))


def _attempt_of(record):
    if "attempt" in record:
        return record["attempt"]["attempt"]["number"]
    if "worker" in record:
        return record["worker"]["worker"]["attempt"]
    return record.get("failure", {}).get("attempt")
