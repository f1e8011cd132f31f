"""A job's entry point: runs the user's code as Python would, and journals how it ends.

The server puts launch.json beside this package. Arguments and config travel there, where no
shell reads them and Ray does not log them.
"""

import builtins
import json
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from rankwatch_hook.attach import attach
from rankwatch_hook.describe import describe_exception, describe_own_logs
from rankwatch_hook.function_job import import_root, run_function
from rankwatch_hook.journal import JOB_ID_VARIABLE, Journal, Json
from rankwatch_hook.resume import expect_runs
from rankwatch_hook.unseen import tell_unseen_runs_to

PACKAGE = Path(__file__).absolute().parent
JOB_CONFIG_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
EXIT_INTERRUPTED = 130


def main() -> None:
    launch = json.loads((PACKAGE.parent / "launch.json").read_text(encoding="utf-8"))
    subject = {"role": "PROCESS_ROLE_DRIVER", "job_id": os.environ.get(JOB_ID_VARIABLE, "")}
    # Ray unpacks us in SESSION/runtime_resources/py_modules_files/NAME.
    journal = Journal(str(PACKAGE.parents[3]), subject)
    journal.write("driver_started", {"logs": describe_own_logs()})
    expect_runs(launch.get("earlier_runs", []))
    tell_unseen_runs_to(journal)
    attach()
    try:
        _run(launch)
    except SystemExit as leaving:
        journal.write("driver_ended", {"exit_code": _exit_code(leaving)})
        raise
    except BaseException as error:
        error.__traceback__ = _without_our_frames(error.__traceback__)
        code = EXIT_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        journal.write("driver_ended", {"exit_code": code, "exception": describe_exception(error)})
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(code)
    journal.write("driver_ended", {"exit_code": 0})


def _run(launch: Json) -> None:
    path = launch["path"]
    function = launch.get("function")
    folder = import_root(path) if function else os.path.dirname(path)
    sys.argv = [path, *launch.get("args", [])]
    sys.path[0] = os.path.abspath(folder)
    _share_with_workers(folder)
    # Without this, Ray refuses a script whose runtime_env has a field in common with the job's.
    os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"
    if function:
        run_function(path, function)
    else:
        _run_script(os.path.abspath(path))


def _share_with_workers(folder: str) -> None:
    """Ray puts a script's folder on its workers' path, but not inside a job's working folder."""
    if folder and JOB_CONFIG_VARIABLE in os.environ:
        config = json.loads(os.environ[JOB_CONFIG_VARIABLE])
        variables = config["runtime_env"].setdefault("env_vars", {})
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [folder, variables.get("PYTHONPATH")])
        )
        os.environ[JOB_CONFIG_VARIABLE] = json.dumps(config)


def _run_script(path: str) -> None:
    # Unlike runpy, this leaves the script as __main__ for its threads and exit handlers.
    script = ModuleType("__main__")
    vars(script).update(
        __file__=path, __builtins__=builtins, __loader__=SourceFileLoader("__main__", path)
    )
    code = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    sys.modules["__main__"] = script
    exec(code, vars(script))


def _exit_code(leaving: SystemExit) -> int:
    if isinstance(leaving.code, int):
        return leaving.code & 0xFF
    return 0 if leaving.code is None else 1


def _without_our_frames(trace: TracebackType | None) -> TracebackType | None:
    while trace is not None:
        file = trace.tb_frame.f_code.co_filename
        if not file.startswith(str(PACKAGE)) and "importlib" not in file:
            break
        trace = trace.tb_next
    return trace


if __name__ == "__main__":
    main()
