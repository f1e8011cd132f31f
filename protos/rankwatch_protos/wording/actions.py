"""How the server's actions are written, in the terminal and on pages alike."""

from rankwatch_protos.v1 import recovery_pb2 as pb
from rankwatch_protos.wording.text import clean

# What is under way or was to be done, and what was done.
WORDS = {
    pb.ACTION_KIND_RESTART: (
        "restart after attempt {attempt}",
        "restarted after attempt {attempt}",
    ),
    pb.ACTION_KIND_FAIL: ("end the run in attempt {attempt}", "ended the run in attempt {attempt}"),
    pb.ACTION_KIND_STOP: ("stop the job", "stopped the job"),
    pb.ACTION_KIND_RELAUNCH: ("relaunch the job", "relaunched {job} as {relaunch}"),
    pb.ACTION_KIND_QUARANTINE: ("quarantine {node}", "quarantined {node}"),
    pb.ACTION_KIND_RELEASE: ("release {node}", "released {node}"),
}
OF_A_NEWER_KIND = ("act", "acted")
OPENINGS = {
    pb.ACTION_STATE_PENDING: "about to ",
    pb.ACTION_STATE_FAILED: "could not ",
    pb.ACTION_STATE_SKIPPED: "did not ",
}


def describe_action(action: pb.Action) -> str:
    what = WORDS.get(action.kind, OF_A_NEWER_KIND)[action.state == pb.ACTION_STATE_DONE].format(
        attempt=action.attempt,
        job=action.job_id,
        relaunch=action.relaunched_as,
        node=action.hostname,
    )
    details = f" ({action.details})" * bool(action.details)
    return clean(OPENINGS.get(action.state, "") + what + details)
