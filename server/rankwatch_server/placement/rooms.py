"""How many workers each node has room for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rankwatch_protos.v1.job_pb2 import Scaling
from rankwatch_server.placement.cluster import Host
from rankwatch_server.placement.request import UNIT, Request, Selector, units

# A fraction of one of these comes from one device, and a whole one from an untouched device.
DEVICES = frozenset({"GPU", "TPU", "NPU", "HPU", "RBLN", "neuron_cores"})
ENDLESS = 1 << 60


@dataclass(eq=False, slots=True)
class Room:
    host: Host
    free: Mapping[str, int]
    """The requested resources, in units."""
    by_resource: Mapping[str, int]
    """How many workers each would allow."""
    pooled: int
    """How many the GCS takes to fit: it sees a node's GPUs as one amount."""
    real: int
    """How many the raylet accepts."""
    score: float
    """Ray's liking for it, for the first worker."""


def room_on(host: Host, request: Request, *, idle: bool) -> Room:
    """With `idle`, as if nothing were reserved."""
    amounts = host.total if idle else host.free
    free, by_resource, pooled = {}, {}, ENDLESS
    for name, need in request.amounts.items():
        has = free[name] = max(0, units(amounts.get(name, 0)))
        fits = has // need
        pooled = min(pooled, fits)
        if fits and name in DEVICES:
            whole, parts = (has // UNIT, []) if idle else free_devices(host, name)
            fits = min(fits, _on_devices(need, whole, parts))
        by_resource[name] = fits
    real = min(by_resource.values(), default=ENDLESS)
    return Room(host, free, by_resource, pooled, real, score(request, free) if pooled else 0)


def score(request: Request, free: Mapping[str, int], taken: int = 0, wanted: int = 1) -> float:
    """Ray prefers the node that keeps the largest shares of what it has free."""
    total = 0.0
    for name, need in request.amounts.items():
        left = free[name] - taken * need
        total += (left - wanted * need) / left
    return total


def _rooms_on(hosts: Sequence[Host], request: Request, *, idle: bool) -> Iterator[Room]:
    """Most nodes of a large cluster are like many others, and each kind is worked out once."""
    names, kinds = list(request.amounts), dict[tuple[float | None, ...], Room]()
    devices = DEVICES.intersection(names)
    for host in (host for host in hosts if host.takes_work):
        if not idle and not devices.isdisjoint(host.fractions):
            yield room_on(host, request, idle=idle)
            continue
        kind = tuple(map((host.total if idle else host.free).get, names))
        like = kinds.get(kind) or kinds.setdefault(kind, room_on(host, request, idle=idle))
        yield Room(host, like.free, like.by_resource, like.pooled, like.real, like.score)


def _on_devices(need: int, whole: int, parts: Sequence[int]) -> int:
    if need >= UNIT:
        return 0 if need % UNIT else whole // (need // UNIT)
    return whole * (UNIT // need) + sum(part // need for part in parts)


def free_devices(host: Host, name: str) -> tuple[int, list[int]]:
    """How many are untouched, and what is left of the others.

    Ray gives only the sum, so the known fractions are dealt out again by its rule: each to the
    fullest device that can take it.
    """
    free, total = max(0, units(host.free.get(name, 0))), units(host.total.get(name, 0))
    shares = [units(share) for share in host.fractions.get(name, ())]
    if untold := (total - free - sum(shares)) % UNIT:
        shares.append(untold)
    parts: list[int] = []
    for share in sorted(shares, reverse=True):
        left = min((part for part in parts if part >= share), default=UNIT)
        if left < UNIT:
            parts.remove(left)
        parts.append(left - share)
    if sum(parts) > free:  # They were dealt in another order, or the holders have just changed.
        parts = [free % UNIT]
    return (free - sum(parts)) // UNIT, [part for part in parts if part]


def could_hold(hosts: Sequence[Host], scaling: Scaling) -> list[Host]:
    """Those that could take one of these workers, now or once they are free."""
    if not hosts:
        return []
    request = Request.of(scaling, max(1, scaling.workers, scaling.max_workers))
    return [room.host for room in Rooms(hosts, request, idle=True).suitable() if room.real]


class Rooms:
    """The nodes that take new work, by selector."""

    def __init__(self, hosts: Sequence[Host], request: Request, *, idle: bool) -> None:
        self.idle = idle
        self.all = list(_rooms_on(hosts, request, idle=idle))
        self._index: dict[str, dict[str | None, set[int]]] = {}
        self.matching = {selector: self._select(selector) for selector in dict(request.groups)}

    def suitable(self) -> set[Room]:
        """Those that some worker's selector allows."""
        return {room for matching in self.matching.values() for room in matching}

    def _select(self, selector: Selector) -> list[Room]:
        if not selector:
            return self.all
        chosen: set[int] | None = None
        for condition in sorted(selector, key=lambda condition: condition.negated):
            index = self._by_value(condition.label)
            listed = {i for value in condition.values for i in index.get(value, ())}
            if condition.negated:
                chosen = (set(range(len(self.all))) if chosen is None else chosen) - listed
            else:
                chosen = listed if chosen is None else chosen & listed
        return [self.all[i] for i in sorted(chosen or ())]

    def _by_value(self, label: str) -> dict[str | None, set[int]]:
        if label not in self._index:
            index = self._index[label] = {}
            for i, room in enumerate(self.all):
                index.setdefault(room.host.labels.get(label), set()).add(i)
        return self._index[label]
