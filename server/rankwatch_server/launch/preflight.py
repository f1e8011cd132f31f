"""What is checked against the cluster before a launch."""

import contextlib

from rankwatch_protos.deadlines import run_within
from rankwatch_protos.v1.failure_pb2 import Finding
from rankwatch_protos.v1.job_pb2 import CreateJobRequest, JobSpec, Scaling
from rankwatch_protos.v1.plan_pb2 import FIT_NEVER
from rankwatch_server.doctor.rounds import Doctor
from rankwatch_server.errors import FailedPrecondition, InvalidArgument
from rankwatch_server.gcs.watcher import YOUNG_SECONDS, ClusterWatcher


class Preflight:
    def __init__(self, cluster: ClusterWatcher, doctor: Doctor) -> None:
        self._cluster = cluster
        self._doctor = doctor

    async def refuse_the_impossible(self, request: CreateJobRequest) -> None:
        """Raises InvalidArgument. A cluster that can't be read refuses nothing."""
        if request.spec.HasField("function") and not request.force:
            with contextlib.suppress(FailedPrecondition):
                await run_within(YOUNG_SECONDS, [self._require_fit(request.spec.function.scaling)])

    async def warnings(self, spec: JobSpec) -> list[Finding]:
        return await self._doctor.before_launch(spec)

    async def _require_fit(self, scaling: Scaling) -> None:
        plan = await self._cluster.plan(scaling)
        if plan.fit == FIT_NEVER:
            advice = [*plan.advice, "submit with --force, if nodes are about to join"]
            tries = "".join(f"\n  try  {line}" for line in advice)
            raise InvalidArgument(f"the workers can never be placed: {plan.reason}{tries}")
