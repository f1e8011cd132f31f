"""Finds out whom each bundle and actor belongs to."""

import asyncio
import time
from collections.abc import Iterator, Sequence

from rankwatch_protos.names import is_made_up
from rankwatch_protos.v1 import gcs_pb2 as pb
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_server.gcs.calls import Gcs
from rankwatch_server.gcs.reading import Reading, own_amounts
from rankwatch_server.placement.cluster import Amounts, Hold, Owner
from rankwatch_server.tracking.tracker import Tracker

# More new groups or jobs than this wait for the next round.
LOOKUPS = 200
# The list of actors is long on a large cluster, so reading it gets this share of the time.
ACTORS_SHARE = 0.02
A_GROUP, AN_ACTOR = Owner("a placement group"), Owner("an actor")


class Owners:
    """For one session. Neither a group's maker nor a job's name changes, so each is asked once."""

    def __init__(self, gcs: Gcs, tracker: Tracker) -> None:
        self._gcs = gcs
        self._tracker = tracker
        self._groups: dict[str, pb.GcsGroup] = {}
        self._jobs: dict[bytes, pb.GcsJob] = {}
        self._actors: list[tuple[bytes, bytes, Amounts]] = []
        self._actors_read = self._actors_cost = 0.0

    async def holds(self, readings: Sequence[Reading]) -> Iterator[list[Hold]]:
        """Those on each node."""
        group_ids = {group_id for reading in readings for group_id, _ in reading.bundles}
        new_groups = list(group_ids - self._groups.keys())[:LOOKUPS]
        groups = await asyncio.gather(*map(self._gcs.group, new_groups))
        self._groups = {i: group for i, group in self._groups.items() if i in group_ids}
        self._groups.update(zip(new_groups, groups, strict=True))
        await self._read_actors(readings)
        job_ids = {group.creator_job_id for group in self._groups.values()} - {b""}
        job_ids.update(job_id for _, job_id, _ in self._actors)
        jobs = await asyncio.gather(
            *map(self._gcs.job, list(job_ids - self._jobs.keys())[:LOOKUPS])
        )
        self._jobs = {
            job.job_id: job for job in (*self._jobs.values(), *jobs) if job.job_id in job_ids
        }
        return self._name_holds(readings)

    async def _read_actors(self, readings: Sequence[Reading]) -> None:
        taken = {reading.node.node_id for reading in readings if reading.has_others}
        if taken and (time.monotonic() - self._actors_read) * ACTORS_SHARE >= self._actors_cost:
            began = time.monotonic()
            actors = await self._gcs.actors()
            self._actors = [
                (actor.node_id, actor.job_id, amounts)
                for actor in actors
                if (amounts := own_amounts(actor.required_resources))
            ]
            self._actors_read = time.monotonic()
            self._actors_cost = self._actors_read - began
        self._actors = [actor for actor in self._actors if actor[0] in taken]

    def _name_holds(self, readings: Sequence[Reading]) -> Iterator[list[Hold]]:
        ours = {family.job.job.id for family in self._tracker.open_jobs() if family.job}
        by_job = {job_id: _job_owner(job, ours) for job_id, job in self._jobs.items()}
        runs = (tracked.record.run for tracked in self._tracker.unsettled_runs())
        by_controller = {
            run.controller.actor_id: Owner(_run_name(run), run.job_id, run.id)
            for run in runs
            if run.controller.actor_id
        }
        by_group = {
            group_id: by_controller.get(group.creator_actor_id.hex())
            or by_job.get(group.creator_job_id, A_GROUP)
            for group_id, group in self._groups.items()
        }
        actors: dict[bytes, list[Hold]] = {}
        for node_id, job_id, amounts in self._actors:
            actors.setdefault(node_id, []).append(Hold(by_job.get(job_id, AN_ACTOR), amounts))
        for reading in readings:
            bundles = reading.bundles.items()
            holds = [Hold(by_group.get(key[0], A_GROUP), amounts) for key, amounts in bundles]
            yield holds + actors.get(reading.node.node_id, [])


def _run_name(run: Run) -> str:
    return f"job {run.job_id}" if run.job_id and is_made_up(run.name) else f"run {run.name}"


def _job_owner(job: pb.GcsJob, ours: set[str]) -> Owner:
    submission = job.config.metadata.get("job_submission_id", "")
    if submission in ours:
        return Owner(f"job {submission}", submission)
    if submission or not job.driver_pid:
        return Owner(f"Ray job {submission or job.job_id.hex()}")
    return Owner(f"Ray job {job.job_id.hex()} (pid {job.driver_pid} on {job.driver_ip_address})")
