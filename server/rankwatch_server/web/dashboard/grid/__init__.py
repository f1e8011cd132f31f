"""The rank grid: an attempt's workers by node, shaded by one figure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from aiohttp import web

from rankwatch_protos.v1.placement_pb2 import Placement
from rankwatch_protos.v1.run_service_pb2 import Diagnosis, GetPlacementRequest, ListWorkersRequest
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters
from rankwatch_server.web.dashboard.grid.cells import Cell, CellWriter
from rankwatch_server.web.dashboard.grid.ranks import MARKS, Rank, ask_ranks, has_ended
from rankwatch_server.web.dashboard.grid.scales import SCALES, SHADES

MODES = {"state": "State", **{key: scale.name for key, scale in SCALES.items()}}
# For each size of cell, the most cells and nodes that fit about one screen.
SIZES = {"large": 48, "medium": 300, "small": 1200, "dense": 5000}
MOST_NAMED_NODES = 128
# More rings than this would hide the grid, and single out nothing.
MOST_RINGS = 64
# Past these a cell's tip has only the figure that colours it, and only these modes have progress.
MOST_IN_DETAIL = 1024
PROGRESS_MODES = ("lag", "waiting")


@dataclass
class NodeCells:
    node_id: str
    name: str
    cells: list[Cell] = field(default_factory=list)


class RankGrid:
    shades = range(SHADES)

    def __init__(
        self, placement: Placement, ranks: Sequence[Rank], mode: str, links: dict[str, str]
    ) -> None:
        self.placement, self.ranks, self.mode = placement, ranks, mode
        self.tabs = [(MODES[key], link, key == mode) for key, link in links.items()]
        self.has_ended = has_ended(placement)
        self.has_gpus = any(place.gpu_ids for place in placement.workers)
        self.scale = scale = SCALES.get(mode)
        values = [getattr(rank, scale.figure) if scale else None for rank in ranks]
        known = [(v, rank) for v, rank in zip(values, ranks, strict=True) if v is not None]
        self.lowest = min(known, key=lambda pair: pair[0], default=None)
        self.highest = max(known, key=lambda pair: pair[0], default=None)
        self.top = max(1, self.highest[0] if self.highest else 0)
        """What the darkest shade stands for. For a share, that is always the whole."""
        cells = [self._cell(rank, value) for rank, value in zip(ranks, values, strict=True)]
        self.looks = Counter(cell.look for cell in cells)
        self.nodes = _by_node(cells)
        self.marked = {m: found for m in MARKS if (found := [r for r in ranks if m in r.marks])}
        singled_out = [r for m, found in self.marked.items() if m != "victim" for r in found]
        self.has_rings = len(singled_out) <= MOST_RINGS
        count = len(ranks) + len(self.nodes)
        self.size = next((size for size, most in SIZES.items() if count <= most), "tiny")
        self.names_nodes = len(self.nodes) <= MOST_NAMED_NODES and count <= SIZES["small"]
        self.writer = CellWriter(
            placement.run_id,
            placement.attempt,
            self.size,
            first=next(iter(singled_out or ranks), None),
            chosen=scale,
            listed=[s for s in SCALES.values() if s is scale or len(ranks) <= MOST_IN_DETAIL],
            has_ended=self.has_ended,
        )

    def _cell(self, rank: Rank, value: float | None) -> Cell:
        if self.scale is None:
            return Cell(rank, "silent" if rank.is_silent else rank.state, None)
        look = "unknown" if value is None else f"shade-{self.scale.shade(value, self.top)}"
        return Cell(rank, look, value)


def needs_progress(request: web.Request) -> bool:
    return request.query.get("colour") in PROGRESS_MODES


async def rank_grid(
    request: web.Request, diagnosis: Diagnosis, wanted: GetPlacementRequest
) -> RankGrid:
    calls, mode = calls_of(request), parameters.choice(request.query, "colour", MODES, "state")
    placement = await calls.ask_once(RunService.GetPlacement, wanted)
    # A diagnosis has the failures of the latest attempts only, and earlier blame is on the workers.
    is_brief = (
        len(placement.workers) > MOST_IN_DETAIL and wanted.attempt == diagnosis.run.attempt_count
    )
    ranks = await ask_ranks(calls, diagnosis, placement, None if is_brief else ListWorkersRequest())
    links = {key: str(request.rel_url.update_query(colour=key)) for key in MODES}
    return RankGrid(placement, ranks, mode, links)


def _by_node(cells: Sequence[Cell]) -> list[NodeCells]:
    """By lowest rank. A worker that no agent has reported yet joins the rest of its Ray node."""
    workers = [cell.rank.worker for cell in cells]
    homes = {worker.ray_node_id: worker.node_id for worker in workers if worker.node_id}
    homes.pop("", None)
    nodes: dict[str, NodeCells] = {}
    for cell, worker in zip(cells, workers, strict=True):
        node_id = worker.node_id or homes.get(worker.ray_node_id, "")
        name = worker.hostname or worker.node_ip or "unknown node"
        if (key := node_id or name) not in nodes:
            nodes[key] = NodeCells(node_id, name)
        nodes[key].cells.append(cell)
    return list(nodes.values())
