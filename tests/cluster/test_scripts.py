"""Scripts that set Ray up in their own way run as they would without us, and are watched."""

import pytest

from rankwatch import JobState, RunState, WorkerState

pytestmark = [pytest.mark.ray, pytest.mark.compat]

ODD_ARGUMENTS = ["two words", "$HOME", "'", "; echo", "", "é"]
WAYS = ["working_dir", "py_modules", "env_vars", "worker_runtime_env", "callbacks", "in_a_task"]


@pytest.fixture(scope="module")
def launched(cluster, new_stage):
    """Launched in pairs, which keeps two cores busy."""
    finished = {}

    def launch(way):
        if way not in finished:
            pair = WAYS[WAYS.index(way) // 2 * 2 :][:2]
            stages = {each: new_stage() for each in pair}
            jobs = {
                each: cluster.submit(
                    "plain.py", stage, args=[each, *ODD_ARGUMENTS], env={"COLOUR": "the job's"}
                )
                for each, stage in stages.items()
            }
            finished.update({each: (cluster.wait(jobs[each]), stages[each]) for each in pair})
        return finished[way]

    return launch


@pytest.mark.parametrize(
    ("way", "expected"),
    [
        ("working_dir", {"module": "from the script's working_dir", "colour": "the job's"}),
        ("py_modules", {"module": "from the script's py_modules", "colour": "the job's"}),
        ("env_vars", {"colour": "the script's"}),
        ("worker_runtime_env", {"colour": "the worker's"}),
        ("callbacks", {"colour": "the job's"}),
        ("in_a_task", {"module": "from the script's py_modules"}),
    ],
)
def test_it_gets_its_own_way_and_is_watched(cluster, launched, way, expected):
    job, stage = launched(way)
    assert job.state is JobState.SUCCEEDED, cluster.log(job)
    (note,) = stage.notes("ran")
    assert {key: note[key] for key in expected} == expected
    (worker,) = cluster.client.list_workers(job.id)
    assert (worker.pid, worker.state) == (note["pid"], WorkerState.SUCCEEDED)
    run = cluster.client.get_run(job.id)
    assert (run.state, run.latest_report.metrics) == (RunState.SUCCEEDED, {"answer": 42})
    assert "rankwatch could not" not in cluster.log(job)


def test_its_own_callback_is_called(cluster, launched):
    job, stage = launched("callbacks")
    assert stage.notes("callback") == [{"pid": cluster.client.get_run(job.id).controller.pid}]


def test_it_is_run_as_python_would_run_it(launched):
    job, stage = launched("env_vars")
    argv = ["plain.py", "env_vars", *ODD_ARGUMENTS]
    assert stage.notes("driver") == [{"pid": job.driver.pid, "argv": argv, "name": "__main__"}]
