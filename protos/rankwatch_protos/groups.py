"""Values of the API's enums that are treated alike, by the server and the CLI."""

from rankwatch_protos.v1 import failure_pb2, job_pb2, run_pb2

LIVE_JOBS = (job_pb2.JOB_STATE_PENDING, job_pb2.JOB_STATE_RUNNING)
LIVE_RUNS = (run_pb2.RUN_STATE_PENDING, run_pb2.RUN_STATE_RUNNING, run_pb2.RUN_STATE_RESTARTING)
LIVE_ATTEMPTS = (
    run_pb2.ATTEMPT_STATE_UNSPECIFIED,
    run_pb2.ATTEMPT_STATE_PENDING,
    run_pb2.ATTEMPT_STATE_RUNNING,
)
HANG_CAUSES = (failure_pb2.CAUSE_HANG, failure_pb2.CAUSE_COLLECTIVE_MISMATCH)
MEMORY_CAUSES = (failure_pb2.CAUSE_OOM_KILLED, failure_pb2.CAUSE_RAY_MEMORY_KILL)
