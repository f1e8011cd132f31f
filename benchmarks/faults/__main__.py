"""make bench-faults ARGS='[--record] [--verdicts] [CASE...]'"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from benchmarks import ROOT
from benchmarks.faults import paced, recovering, sandbox
from benchmarks.faults.cases import FAULTS
from benchmarks.faults.rig import Rig
from benchmarks.faults.score import report, score
from benchmarks.faults.trial import run_trial
from rankwatch import Diagnosis
from rankwatch.cli.verdict import verdict_view
from rankwatch.local import children
from rankwatch.local.ray_head import temp_dir_for

GROUPS = {
    "deaths": [fault.name for fault in FAULTS],
    "stalls": [case.name for case in paced.CASES],
    "recovery": list(recovering.NAMES),
}


class Bench:
    """Each method runs the wanted cases of one group, and gives its table and whether it is met."""

    def __init__(self, rig: Rig, wanted: set[str], *, record: bool, verdicts: bool) -> None:
        self._rig, self._wanted, self._record, self._verdicts = rig, wanted, record, verdicts

    def deaths(self) -> tuple[str, bool]:
        plain_names = {
            sys.prefix: "/opt/venv",
            sys.base_prefix: "/opt/python",
            str(ROOT): "/opt/rankwatch",
            str(temp_dir_for(self._rig.home)): "/tmp/ray",
            str(self._rig.folder): "/data",
        }
        faults, scores = {fault.name: fault for fault in FAULTS}, []
        for name in self._announced(faults):
            trial = run_trial(self._rig, faults[name])
            scores.append(score(trial))
            self._show(trial.diagnosis)
            if self._record:
                trial.recording.save(name, plain_names)
        return report(scores)

    def stalls(self) -> tuple[str, bool]:
        cases, results = {case.name: case for case in paced.CASES}, []
        for name in self._announced(cases):
            results.append(paced.run_case(self._rig, cases[name]))
            self._show(results[-1].diagnosis)
        return paced.report(results)

    def recovery(self) -> tuple[str, bool]:
        names = self._announced(recovering.NAMES)
        return recovering.report([recovering.run_case(self._rig, name) for name in names])

    def _announced(self, names: Iterable[str]) -> Iterator[str]:
        for name in filter(self._wanted.__contains__, names):
            print(f"{name} ...", file=sys.stderr, flush=True)
            yield name

    def _show(self, diagnosis: Diagnosis) -> None:
        if self._verdicts:
            click.echo(verdict_view(diagnosis) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench-faults")
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"or one of {', '.join(GROUPS)}")
    parser.add_argument("--record", action="store_true", help="save the evidence for the tests")
    parser.add_argument("--verdicts", action="store_true", help="print what `why` says of each")
    arguments = parser.parse_args()
    known = [name for names in GROUPS.values() for name in names]
    wanted = {name for given in arguments.names or GROUPS for name in GROUPS.get(given, [given])}
    if unknown := wanted.difference(known):
        parser.error(f"no case is named {unknown.pop()}; there are {', '.join(known)}")
    sandbox.enter_namespaces()
    children.adopt_orphans()
    children.stop_on_signals()
    all_met = True
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Rig(Path(folder))) as rig:
        bench = Bench(rig, wanted, record=arguments.record, verdicts=arguments.verdicts)
        for group, names in GROUPS.items():
            if wanted.intersection(names):
                text, met = getattr(bench, group)()
                click.echo(text + "\n")
                all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
