"""Whether the reader can stop what the page shows."""

from dataclasses import dataclass

from rankwatch_protos.groups import LIVE_JOBS
from rankwatch_protos.v1.job_pb2 import JOB_STATE_LOST, GetJobRequest, StopJobRequest
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_server.api.jobs import JobService
from rankwatch_server.errors import ApiError
from rankwatch_server.web.calls import Calls


@dataclass(frozen=True)
class Stop:
    refusal: str = ""


async def stop_offer(calls: Calls, diagnosis: Diagnosis) -> Stop | None:
    """None if there is nothing left to stop."""
    job, run = diagnosis.job, diagnosis.run
    try:
        if job.state in LIVE_JOBS or (job.state == JOB_STATE_LOST and not job.settled):
            await calls.check(JobService.StopJob, StopJobRequest(job_id=job.id))
            return Stop()
        if not job.id and not run.HasField("end_time"):
            # The refusal says how to stop a run that was launched elsewhere.
            await calls.ask(JobService.GetJob, GetJobRequest(job_id=run.id))
    except ApiError as error:
        return Stop(str(error))
    return None
