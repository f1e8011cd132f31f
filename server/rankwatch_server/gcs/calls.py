"""The GCS's gRPC calls. They only read."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from rankwatch_protos.v1 import gcs_pb2 as pb
from rankwatch_server.errors import FailedPrecondition

M = TypeVar("M", bound=Message)

CALL_SECONDS = 5.0
ACTOR_ALIVE = 2
OPTIONS = [
    # Clusters often set http_proxy, and Ray's token must not go there.
    ("grpc.enable_http_proxy", 0),
    ("grpc.dns_enable_srv_queries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 512 << 20),
]


class GcsUnavailable(FailedPrecondition):
    """The GCS gave no usable answer."""


class Gcs:
    def __init__(self, address: str, find_token: Callable[[], str]) -> None:
        self.address = address
        self._find_token = find_token
        self._channel = grpc.aio.insecure_channel(address, OPTIONS)
        self._cluster_id = ""

    async def greet(self) -> None:
        answer = await self._call("NodeInfoGcsService/GetClusterId", Empty(), pb.GcsClusterId)
        self._cluster_id = answer.cluster_id.hex()

    async def close(self) -> None:
        await self._channel.close()

    async def resources(self) -> pb.GcsResourceState:
        method = "autoscaler.AutoscalerStateService/GetClusterStatus"
        return (await self._call(method, Empty(), pb.GcsClusterStatus)).cluster_resource_state

    async def nodes(self) -> Sequence[pb.GcsNodeInfo]:
        """All of them, since the request's filters differ between Ray's versions."""
        method = "NodeInfoGcsService/GetAllNodeInfo"
        return (await self._call(method, Empty(), pb.GcsNodeInfos)).node_info_list

    async def value(self, key: bytes, namespace: bytes = b"") -> bytes:
        request = pb.GcsKey(key=key, namespace=namespace)
        return (await self._call("InternalKVGcsService/InternalKVGet", request, pb.GcsValue)).value

    async def group(self, group_id: str) -> pb.GcsGroup:
        request = pb.GcsGroupQuery(placement_group_id=bytes.fromhex(group_id))
        method = "PlacementGroupInfoGcsService/GetPlacementGroup"
        return (await self._call(method, request, pb.GcsGroupAnswer)).placement_group_table_data

    async def actors(self) -> Sequence[pb.GcsActor]:
        alive = pb.GcsActorFilter(state=ACTOR_ALIVE)
        request = pb.GcsActorQuery(show_dead_jobs=True, filters=alive)
        method = "ActorInfoGcsService/GetAllActorInfo"
        return (await self._call(method, request, pb.GcsActors)).actor_table_data

    async def job(self, job_id: bytes) -> pb.GcsJob:
        request = pb.GcsJobQuery(
            job_or_submission_id=job_id.hex(),
            skip_submission_job_info_field=True,
            skip_is_running_tasks_field=True,
        )
        answer = await self._call("JobInfoGcsService/GetAllJobInfo", request, pb.GcsJobs)
        found = (job for job in answer.job_info_list if job.job_id == job_id)
        return next(found, pb.GcsJob(job_id=job_id))

    async def _call(self, method: str, request: Message, kind: type[M]) -> M:
        token = self._find_token()
        headers = {"authorization": token and f"Bearer {token}", "ray_cluster_id": self._cluster_id}
        call: grpc.aio.UnaryUnaryMultiCallable[Message, M] = self._channel.unary_unary(
            f"/ray.rpc.{method}", type(request).SerializeToString, kind.FromString
        )
        metadata = tuple((name, value) for name, value in headers.items() if value)
        try:
            answer = await call(request, metadata=metadata, timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise GcsUnavailable(self._advice(error.code().name)) from error
        if answer is None:  # gRPC's word for a reply that it could not parse.
            raise GcsUnavailable(self._advice("its answer makes no sense"))
        return answer

    def _advice(self, reason: str) -> str:
        return (
            f"the server can't ask Ray's GCS at {self.address} what is free ({reason}). "
            "Let it reach that port, or give it the address with --ray-gcs-address."
        )
