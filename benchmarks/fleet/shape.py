"""The size of a simulated cluster and of its run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    nodes: int
    ranks_per_node: int = 8
    gpus_per_node: int = 8
    """Each rank has one of its own, unless this is 0."""
    loaders_per_rank: int = 2
    """Child processes, as of a DataLoader."""
    step_seconds: float = 0.5
    collectives_per_step: int = 4
    sample_seconds: float = 1.0
    name: str = "gpu"
    """What the host names begin with. Two fleets on one server need two names."""

    def __post_init__(self) -> None:
        if min(self.nodes, self.ranks_per_node, self.step_seconds, self.sample_seconds) <= 0:
            raise ValueError("nodes, ranks_per_node and both times must be above 0")
        if 0 < self.gpus_per_node < self.ranks_per_node:
            raise ValueError("gpus_per_node must be 0, or at least ranks_per_node")

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node
