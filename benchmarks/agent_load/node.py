"""A node in mid-training, of real processes that pose as Ray's. The hook's own code beats."""

import uuid
from pathlib import Path
from typing import Any

from tests.agent.nvml import stand_in
from tests.agent.stage import Stage

RANKS = 8
LOADERS_PER_RANK = 8
RUN_ID = uuid.uuid4().hex
HELD_BYTES = 30 << 30
TRAINING = """
import threading, time, types
from rankwatch_hook.beats import start_beating
from rankwatch_hook.meter import Reports
context = types.SimpleNamespace(report_call_index=0)
def train():
    while True:
        time.sleep(0.1)
        context.report_call_index += 1
thread = threading.Thread(target=train, daemon=True)
thread.start()
start_beating({session!r}, thread, Reports(context))
"""


def stage_training(stage: Stage, folder: Path) -> dict[str, str]:
    """Returns the variables with which an agent sees a GPU for each rank."""
    session = folder / "session_staged"
    (session / "logs").mkdir(parents=True)
    raylet = stage.raylet(session, f"--static_resource_list=CPU,64,GPU,{RANKS}")
    controller = raylet.fork("ray::TrainController")
    controller.open_journal(session, role="PROCESS_ROLE_CONTROLLER", run_id=RUN_ID)
    controller.write("run_started", {"name": "staged", "scaling": {"workers": RANKS}})
    controller.run(f"journal.write('attempt_requested', {{'world_size': {RANKS}}}, 1)")
    ranks = [_rank(raylet, session, rank) for rank in range(RANKS)]
    controller.run("journal.write('attempt_running', {}, 1)")
    gpus = [{"processes": f"{rank.pid} {HELD_BYTES}"} for rank in ranks]
    return dict(stand_in.Nvml(stand_in.build(folder), folder).script(*gpus).env)


def _rank(raylet: Any, session: Path, rank: int) -> Any:
    worker = raylet.fork("ray::RayTrainWorker")
    for _ in range(LOADERS_PER_RANK):
        worker.fork("pt_data_worker")
    # In a pid namespace, the agent believes NVML's pids only of processes with these files open.
    for name in (f"nvidia{stand_in.healthy(rank)['minor']}", "nvidia-uvm"):
        worker.run(f"os.open({str(session.with_name(name))!r}, os.O_CREAT)")
    subject = {"run_id": RUN_ID, "attempt": 1, "world_rank": rank}
    worker.open_journal(session, role="PROCESS_ROLE_WORKER", **subject)
    started = {"world_rank": rank, "local_rank": rank, "pid": worker.pid, "gpu_ids": [str(rank)]}
    worker.write("worker_started", {**started, "requested": {"gpus": 1}})
    worker.run(TRAINING.format(session=str(session)))
    return worker
