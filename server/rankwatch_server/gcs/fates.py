"""Which nodes Ray has alive, draining or dead, and why."""

from collections.abc import Mapping

from rankwatch_protos.v1 import records_pb2 as pb
from rankwatch_protos.v1.gcs_pb2 import GcsNodeInfo, GcsResourceState
from rankwatch_server.gcs.calls import Gcs
from rankwatch_server.gcs.reading import DEAD, DRAINING

ALIVE, BEING_DRAINED = pb.Fate(kind=pb.FATE_KIND_ALIVE), pb.Fate(kind=pb.FATE_KIND_DRAINING)
BY_REASON = {
    1: pb.FATE_KIND_STOPPED,
    2: pb.FATE_KIND_UNANSWERING,
    3: pb.FATE_KIND_DRAINED,
    4: pb.FATE_KIND_DRAINED,
}
MESSAGE_CHARACTERS = 200


async def read_fates(
    gcs: Gcs, state: GcsResourceState, known: Mapping[str, pb.Fate]
) -> dict[str, pb.Fate]:
    """By Ray's node id. The reasons take a call of their own, made only after a new death."""
    fates, newly_dead = {}, set()
    for node in state.node_states:
        key = node.node_id.hex()
        if node.status != DEAD:
            fates[key] = BEING_DRAINED if node.status == DRAINING else ALIVE
        elif key in known and known[key].kind not in (ALIVE.kind, BEING_DRAINED.kind):
            fates[key] = known[key]
        else:
            fates[key] = pb.Fate(kind=pb.FATE_KIND_DEAD)
            newly_dead.add(node.node_id)
    for info in await gcs.nodes() if newly_dead else ():
        if info.node_id in newly_dead:
            fates[info.node_id.hex()] = _end_of(info)
    return fates


def _end_of(info: GcsNodeInfo) -> pb.Fate:
    fate = pb.Fate(
        kind=BY_REASON.get(info.death_info.reason, pb.FATE_KIND_DEAD),
        message=" ".join(info.death_info.reason_message[:MESSAGE_CHARACTERS].split()),
    )
    if info.end_time_ms:
        fate.end_time.FromMilliseconds(info.end_time_ms)
    return fate
