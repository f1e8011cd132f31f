"""Notes what happened to a whole node on the jobs and runs that it may bear on."""

from collections.abc import MutableSequence

from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.records_pb2 import Death
from rankwatch_protos.v1.run_pb2 import RUN_STATE_FAILED, RUN_STATE_LOST
from rankwatch_protos.v1.scene_pb2 import GpuEvent
from rankwatch_server.tracking.family import Family

DEATHS_KEPT = 64
FOREIGN_DEATHS_KEPT = 8
GPU_EVENTS_KEPT = 64


def note_daemon_death(family: Family, event: AgentEvent) -> bool:
    """The rules decide what it bears on, so the order in which nodes are heard plays no part."""
    if family.job and family.job.stop_requested:
        return False
    death, noted = Death(exit=event.exit, scene=event.scene), False
    if family.job and family.job.job.session_id == event.session_id and not family.job.job.settled:
        noted = _keep_death(family.job.daemon_deaths, death, {family.job.job.driver.node_id})
    for tracked in family.runs.values():
        run = tracked.record.run
        nodes = {w.worker.node_id for a in tracked.attempts.values() for w in a.workers.values()}
        # A node that was cut off can still explain a run that has settled without it.
        may_explain = (
            run.state in (RUN_STATE_FAILED, RUN_STATE_LOST) and event.exit.node_id in nodes
        )
        wanted = not run.settled or may_explain
        if run.session_id == event.session_id and wanted:
            _keep_death(tracked.record.daemon_deaths, death, {*nodes, run.controller.node_id})
            tracked.has_news = noted = True
    return noted


def _keep_death(deaths: MutableSequence[Death], death: Death, own_nodes: set[str]) -> bool:
    """An autoscaler ends raylets all the time, so those of other nodes make room."""
    if any(known.exit == death.exit for known in deaths):
        return False
    deaths.append(death)
    foreign = [i for i, known in enumerate(deaths) if known.exit.node_id not in own_nodes]
    if len(foreign) > FOREIGN_DEATHS_KEPT or len(deaths) > DEATHS_KEPT:
        del deaths[foreign[0] if foreign else -1]
    return True


def note_gpu_event(family: Family, event: GpuEvent) -> bool:
    noted = False
    for tracked in family.runs.values():
        workers = tracked.latest.workers.values() if tracked.latest else ()
        events = tracked.record.gpu_events
        is_new = all((known.uuid, known.xid) != (event.uuid, event.xid) for known in events)
        is_wanted = is_new and not tracked.record.run.settled
        if is_wanted and any(record.worker.node_id == event.node_id for record in workers):
            events.append(event)
            del events[:-GPU_EVENTS_KEPT]
            tracked.has_news = noted = True
    return noted
