"""Resources as Ray names them, as a user writes them and as a message says them."""

import json
import math
import shlex
from collections import Counter
from collections.abc import Iterable

from rankwatch_protos.v1.job_pb2 import (
    PLACEMENT_STRATEGY_PACK,
    PlacementStrategy,
    Resources,
    Scaling,
)
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.placement.cluster import Amounts
from rankwatch_server.placement.request import ACCELERATOR

MIB = 1 << 20
GIB = 1 << 30
# Ray counts resources in ten-thousandths.
TOLERANCE = 5e-5
MEMORY_HEADROOM = 1.2


def amounts_of(resources: Resources) -> dict[str, float]:
    named = {"CPU": resources.cpus, "GPU": resources.gpus, "memory": resources.memory_bytes}
    named |= sorted(resources.custom.items())
    return {name: amount for name, amount in named.items() if amount}


def covers(room: Amounts, wanted: Amounts) -> bool:
    return all(room.get(name, 0) + TOLERANCE >= amount for name, amount in wanted.items())


def added(parts: Iterable[Resources]) -> Resources:
    cpus, gpus, memory, custom = 0.0, 0.0, 0, Counter[str]()
    for part in parts:
        cpus, gpus, memory = cpus + part.cpus, gpus + part.gpus, memory + part.memory_bytes
        if part.custom:
            custom.update(dict(part.custom))
    total = Resources(cpus=round(cpus, 4), gpus=round(gpus, 4), memory_bytes=memory)
    total.custom.update({name: round(amount, 4) for name, amount in custom.items()})
    return total


def cpus_for(cores: float) -> int:
    """Whole CPUs, since Ray gives torch a thread for each. A little over is no reason for one."""
    return max(1, math.ceil(cores - 0.25))


def memory_for(peak_bytes: float) -> int:
    wanted = MEMORY_HEADROOM * peak_bytes
    step = memory_step(wanted)
    return max(1, math.ceil(wanted / step)) * step


def memory_step(size_bytes: float) -> int:
    return GIB if size_bytes > 2 * GIB else 256 * MIB


def say_cpus(count: float) -> str:
    return f"{count:g} CPU{'s' * (count != 1)}" if count else "no CPU"


def say_memory(size_bytes: int) -> str:
    return format_bytes(size_bytes) if size_bytes else "none"


def resource_flags(resources: Resources) -> str:
    words = ["--cpus-per-worker", f"{resources.cpus:g}"] if resources.cpus else []
    if resources.gpus:
        words += ["--gpus-per-worker", f"{resources.gpus:g}"]
    if resources.memory_bytes:
        words += ["--memory-per-worker", _size(resources.memory_bytes, "{}GiB", "{}MiB")]
    if not resources.cpus and not resources.gpus:
        words += ["--cpus-per-worker", "0"]  # Left out, it would be 1.
    for name, amount in sorted(resources.custom.items()):
        if not name.startswith(ACCELERATOR):
            words += ["--resource", f"{name}={amount:g}"]
    return shlex.join(words)


def resource_dict(resources: Resources) -> str:
    """All of them: once `resources_per_worker` is given, Ray adds no CPU by default."""
    texts = {name: f"{amount:g}" for name, amount in amounts_of(resources).items()}
    if resources.memory_bytes:
        texts["memory"] = _size(resources.memory_bytes, "{} * 2**30", "{} * 2**20")
    kept = (name for name in texts if not name.startswith(ACCELERATOR))
    return f"{{{', '.join(f'{json.dumps(name)}: {texts[name]}' for name in kept)}}}"


def how_to_reserve(resources: Resources) -> str:
    return f"{resource_flags(resources)}, or resources_per_worker={resource_dict(resources)}"


def as_flags(scaling: Scaling) -> str:
    most = f"-{scaling.max_workers}" * (scaling.max_workers > scaling.workers)
    words = ["--strategy", strategy] if (strategy := _strategy(scaling)) else []
    if accelerator := _accelerator(scaling):
        words += ["--accelerator-type", accelerator]
    if len(scaling.label_selectors) == 1:  # One for each worker takes a job file.
        for name, condition in sorted(scaling.label_selectors[0].labels.items()):
            words += ["--label", f"{name}={condition}"]
    resources = resource_flags(scaling.resources_per_worker)
    return f"--workers {scaling.workers}{most} {resources} {shlex.join(words)}".rstrip()


def as_scaling_config(scaling: Scaling) -> str:
    resources, is_elastic = scaling.resources_per_worker, scaling.max_workers > scaling.workers
    selectors = [dict(sorted(selector.labels.items())) for selector in scaling.label_selectors]
    arguments = {
        "num_workers": (scaling.workers, scaling.max_workers) if is_elastic else scaling.workers,
        "use_gpu": resources.gpus > 0,
        "use_tpu": "TPU" in resources.custom,
        "resources_per_worker": resource_dict(resources),
        "placement_strategy": _literal(_strategy(scaling)),
        "accelerator_type": _literal(_accelerator(scaling)),
        "label_selector": _literal(selectors[0] if len(selectors) == 1 else selectors),
    }
    return f"ScalingConfig({', '.join(f'{k}={v}' for k, v in arguments.items() if v)})"


def _strategy(scaling: Scaling) -> str:
    """Nothing for the default."""
    name = PlacementStrategy.Name(scaling.strategy).removeprefix("PLACEMENT_STRATEGY_")
    return name * (scaling.strategy > PLACEMENT_STRATEGY_PACK)


def _accelerator(scaling: Scaling) -> str:
    named = (name for name in scaling.resources_per_worker.custom if name.startswith(ACCELERATOR))
    return scaling.accelerator_type or next(named, "").removeprefix(ACCELERATOR)


def _literal(value: object) -> str:
    return json.dumps(value) if value else ""


def _size(count: int, in_gib: str, in_mib: str) -> str:
    if count % GIB == 0:
        return in_gib.format(count // GIB)
    return in_mib.format(count // MIB) if count % MIB == 0 else str(count)
