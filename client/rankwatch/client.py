"""The blocking client."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rankwatch import calls, models
from rankwatch.calls import Paged, Progress, Submission
from rankwatch.options import JobOptions, WorkerOptions
from rankwatch.settings import StrPath, browser_host, locate
from rankwatch.transport import Transport

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Client:
    """Talks to one rankwatch server. It can be shared between threads.

    Wherever a job or a run is wanted, its id, the beginning of that, or its name will do. A job
    stands for its latest run, and a run for its job. Lists fetch every page, up to `limit`.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        home: StrPath | None = None,
        tls: bool = False,
        tls_ca: StrPath | None = None,
        client_cert: StrPath | None = None,
        client_key: StrPath | None = None,
        server_name: str | None = None,
        timeout: float = 30.0,
        retry_for: float = 2.0,
    ) -> None:
        """With no arguments it finds the server in RANKWATCH_* variables or in the home.

        `timeout` is each call's deadline in seconds. `retry_for` is how long a call keeps
        trying a server that can't be reached.

        `tls` checks the server against the system's authorities, and `tls_ca` against those in
        a file. `server_name` is the name to expect in its certificate, if not the address's.
        `client_cert` and `client_key` are for a server that asks for them. Each turns TLS on.
        """
        find_server = functools.partial(
            locate,
            address,
            token,
            home,
            tls=tls,
            tls_ca=tls_ca,
            client_cert=client_cert,
            client_key=client_key,
            server_name=server_name,
        )
        self._transport = Transport(find_server, timeout, retry_for)

    @property
    def address(self) -> str:
        return self._transport.endpoint.address

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit(
        self,
        entrypoint: StrPath,
        *,
        request_id: str | None = None,
        force: bool = False,
        progress: Progress | None = None,
        **options: Unpack[JobOptions],
    ) -> models.Job:
        """Uploads the working folder and launches "SCRIPT" or "FILE:FUNCTION".

        A `request_id` that has launched a job before returns that job. A function whose workers
        can never be placed raises InvalidInput, unless `force` is set. See the job's `warnings`.
        """
        # Imported here, like the job file's reader, to keep queries quick to start.
        from rankwatch.archive import pack
        from rankwatch.spec import build_launch

        launch = build_launch(entrypoint, options)
        submission = Submission(launch.spec, request_id, force)
        earlier = self._transport.unary(submission.check())
        if earlier.id:
            return earlier
        archive = pack(launch.folder, launch.path)
        upload_id = self._transport.upload(archive, progress)
        return self._transport.unary(submission.create(upload_id))

    def submit_file(
        self,
        path: StrPath,
        *,
        request_id: str | None = None,
        force: bool = False,
        progress: Progress | None = None,
        **overrides: Unpack[JobOptions],
    ) -> models.Job:
        """Launches a job file. An override of env, config or resources adds to the file's."""
        from rankwatch.jobfile import naming_file, read_job_file

        entrypoint, options = read_job_file(path, overrides)
        with naming_file(path):
            return self.submit(
                entrypoint, request_id=request_id, force=force, progress=progress, **options
            )

    def plan(self, **options: Unpack[WorkerOptions]) -> models.Plan:
        """Whether such workers fit the cluster now and, if not, why. It reserves nothing."""
        from rankwatch.spec import build_scaling

        call = calls.unary("PlanWorkers", models.Plan, scaling=build_scaling(options))
        return self._transport.unary(call)

    def stop(self, job_id: str) -> models.Job:
        """Asks for a stop and returns at once. `wait` returns when its processes are gone.

        Of a job that has been relaunched, the latest relaunch is stopped and returned.
        """
        return self._transport.unary(calls.unary("StopJob", models.Job, job_id=job_id))

    def wait(self, job_id: str, *, timeout: float | None = None, check: bool = False) -> models.Job:
        """Returns the job once it has ended and its verdict has settled.

        With `check`, raises JobFailed, which holds the verdict, unless it succeeded. It outlasts
        a restart of the server. It follows relaunches, and returns the last.
        """
        job, began = self.get_job(job_id), time.monotonic()
        while job.relaunched_as or not job.settled:
            if job.relaunched_as:
                job = self.get_job(job.relaunched_as)
                continue
            left = timeout and max(0.001, timeout - (time.monotonic() - began))
            for event in self._transport.stream(calls.until_settled(job.id), left):
                job = event.job or job
        if check and job.state is not models.JobState.SUCCEEDED:
            raise calls.job_failed(job, self.get_diagnosis(job.id))
        return job

    def watch(
        self, run_id: str, *, after_sequence: int = 0, timeout: float | None = None
    ) -> Iterator[models.Event]:
        """Every change of a run, or of a job and its runs, from the beginning until it settles."""
        call = calls.events("WatchRun", run_id=run_id, after_sequence=after_sequence)
        return self._transport.stream(call, timeout)

    def watch_events(
        self, *, after_sequence: int | None = None, timeout: float | None = None
    ) -> Iterator[models.Event]:
        """Every change on the server, from when iteration begins or after an event's `sequence`."""
        call = calls.events("WatchEvents", after_sequence=after_sequence)
        return self._transport.stream(call, timeout)

    def logs(
        self,
        run_id: str,
        *,
        rank: int | None = None,
        controller: bool = False,
        attempt: int | None = None,
        follow: bool = False,
        tail_lines: int | None = None,
        timeout: float | None = None,
    ) -> Iterator[models.LogChunk]:
        """The driver's log, or a rank's or the controller's. `follow` goes on until it ends."""
        call = calls.log(
            run_id=run_id,
            rank=rank,
            controller=controller,
            attempt=attempt,
            follow=follow,
            tail_lines=tail_lines,
        )
        return self._transport.stream(call, timeout)

    def get_log_lines(
        self,
        run_id: str,
        *,
        rank: int | None = None,
        controller: bool = False,
        attempt: int | None = None,
        errors: bool = False,
        after_offset: int | None = None,
        before_offset: int | None = None,
        search: str = "",
    ) -> models.LogLines:
        """The last lines of one log file, or those beside an offset, or those that hold a text."""
        process = {"run_id": run_id, "rank": rank, "controller": controller, "attempt": attempt}
        place = {"errors": errors, "after_offset": after_offset, "before_offset": before_offset}
        call = calls.unary("GetLogLines", models.LogLines, search=search, **process, **place)
        return self._transport.unary(call)

    def get_diagnosis(self, run_id: str) -> models.Diagnosis:
        """What `rankwatch why` shows."""
        return self._transport.unary(calls.unary("GetDiagnosis", models.Diagnosis, run_id=run_id))

    def get_placement(
        self, run_id: str, *, attempt: int | None = None, with_progress: bool = False
    ) -> models.Placement:
        """What an attempt requested, was granted and uses; the latest attempt by default."""
        call = calls.unary(
            "GetPlacement",
            models.Placement,
            run_id=run_id,
            attempt=attempt,
            with_progress=with_progress,
        )
        return self._transport.unary(call)

    def get_report_timelines(
        self, run_id: str, *, metric_names: Iterable[str] = ()
    ) -> models.Timelines:
        """Reported metrics over time, thinned for drawing; by default six, losses first."""
        names = [metric_names] if isinstance(metric_names, str) else list(metric_names)
        call = calls.unary(
            "GetReportTimelines", models.Timelines, run_id=run_id, metric_names=names
        )
        return self._transport.unary(call)

    def get_worker_timelines(
        self, run_id: str, *, rank: int = 0, attempt: int | None = None, last_seconds: float = 0
    ) -> models.Timelines:
        """A worker's CPU, memory and GPUs over its life, or over its `last_seconds`."""
        call = calls.unary(
            "GetWorkerTimelines",
            models.Timelines,
            run_id=run_id,
            rank=rank,
            attempt=attempt,
            last_seconds=last_seconds,
        )
        return self._transport.unary(call)

    def get_node_timelines(self, node_id: str, *, last_seconds: float = 0) -> models.Timelines:
        """A node's CPU, memory, /dev/shm and GPUs over all that is kept, or its `last_seconds`."""
        call = calls.unary(
            "GetNodeTimelines", models.Timelines, node_id=node_id, last_seconds=last_seconds
        )
        return self._transport.unary(call)

    def get_stacks(
        self,
        run_id: str,
        *,
        attempt: int | None = None,
        kept: bool = False,
        rank: int | None = None,
    ) -> models.Stacks:
        """Every rank's stack now, equal ones grouped; or those `kept` from the latest stall."""
        return self._transport.unary(calls.stacks(run_id, attempt, kept, rank))

    def take_profile(
        self,
        run_id: str,
        *,
        rank: int = 0,
        seconds: float = 10,
        torch: bool = False,
        attempt: int | None = None,
    ) -> models.Profile:
        """A CPU flame graph of a live rank, or with `torch` a torch.profiler trace."""
        return self._transport.unary(calls.profile(run_id, rank, seconds, torch, attempt))

    def check_cluster(
        self,
        *,
        storage_path: StrPath = "",
        backend: str = "",
        env: Mapping[str, str] | None = None,
        quick: bool = False,
    ) -> models.Checkup:
        """What `rankwatch doctor` shows, for a job with this storage path, backend and env."""
        from rankwatch.spec import as_text, build_env

        call = calls.unary(
            "CheckCluster",
            models.Checkup,
            storage_path=as_text("storage_path", storage_path),
            backend=backend,
            env=build_env({"env": env or {}}),
            quick=quick,
        )
        return self._transport.unary(call)

    def export(
        self,
        run_id: str,
        path: StrPath | None = None,
        *,
        overwrite: bool = False,
        timeout: float | None = None,
    ) -> Path:
        """Saves a run's evidence, without secrets, for `rankwatch explain`. Returns the file.

        `path` is a file, or a folder in which to name one: the current folder by default.
        """
        from rankwatch.export_file import ExportFile

        with ExportFile(path, overwrite) as file:
            for record in self._transport.stream(calls.export(run_id), timeout):
                file.add(record)
            return file.finish()

    def get_job(self, job_id: str) -> models.Job:
        return self._transport.unary(calls.unary("GetJob", models.Job, job_id=job_id))

    def get_run(self, run_id: str) -> models.Run:
        return self._transport.unary(calls.unary("GetRun", models.Run, run_id=run_id))

    def get_node(self, node_id: str) -> models.Node:
        """By its id or its host name."""
        return self._transport.unary(calls.unary("GetNode", models.Node, node_id=node_id))

    def list_nodes(
        self, *, states: Iterable[models.NodeState] = (), limit: int | None = None
    ) -> list[models.Node]:
        """By host name."""
        return self._transport.paged(Paged("ListNodes", models.Node, limit, states=states))

    def get_cluster_overview(
        self,
        *,
        search: str = "",
        concerns: Iterable[models.ConcernKind] = (),
        node_limit: int = 0,
        skip: int = 0,
    ) -> models.ClusterOverview:
        """Totals, what needs attention, and 100 nodes by default, the troubled ones first."""
        call = calls.unary(
            "GetClusterOverview",
            models.ClusterOverview,
            search=search,
            concerns=concerns,
            node_limit=node_limit,
            skip=skip,
        )
        return self._transport.unary(call)

    def get_node_overview(self, node_id: str) -> models.NodeOverview:
        """A node with its concerns, its GPUs' health and whose its processes are."""
        call = calls.unary("GetNodeOverview", models.NodeOverview, node_id=node_id)
        return self._transport.unary(call)

    def get_latest_checkup(self, *, node_id: str = "") -> models.LatestCheckup:
        """What `check_cluster` last found. Its `checkup` is None if there has been no check."""
        call = calls.unary("GetLatestCheckup", models.LatestCheckup, node_id=node_id)
        return self._transport.unary(call)

    def get_top(self, *, limit: int = 0) -> models.Top:
        """What `rankwatch top` shows: the worst `limit` of each list, 100 by default."""
        return self._transport.unary(calls.unary("GetTop", models.Top, limit=limit))

    def list_allocations(
        self, *, node_id: str = "", limit: int | None = None
    ) -> list[models.Allocation]:
        """Each Ray node's total, reserved and used resources, and who holds them."""
        call = Paged("ListAllocations", models.Allocation, limit, node_id=node_id)
        return self._transport.paged(call)

    def list_gpu_faults(
        self,
        *,
        node_id: str = "",
        uuid: str = "",
        open_only: bool = False,
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[models.GpuFault]:
        """Newest first. The beginning of a UUID will do."""
        call = Paged(
            "ListGpuFaults",
            models.GpuFault,
            limit,
            node_id=node_id,
            uuid=uuid,
            open_only=open_only,
            since_time=since,
        )
        return self._transport.paged(call)

    def add_quarantine(
        self, node_id: str, *, reason: str = "", force: bool = False
    ) -> models.Quarantine:
        """Keeps new attempts off a node, or off one Ray node. `force` passes the server's limit."""
        call = calls.unary(
            "AddQuarantine", models.Quarantine, node_id=node_id, reason=reason, force=force
        )
        return self._transport.unary(call)

    def remove_quarantine(self, node_id: str) -> list[models.Quarantine]:
        """Returns what was lifted: nothing, if the node was not quarantined."""
        call = calls.unary("RemoveQuarantine", models.LiftedQuarantines, node_id=node_id)
        lifted = self._transport.unary(call)
        return list(lifted.quarantines)

    def list_quarantines(self, *, limit: int | None = None) -> list[models.Quarantine]:
        """By host name."""
        return self._transport.paged(Paged("ListQuarantines", models.Quarantine, limit))

    def list_actions(
        self, run_id: str = "", *, since: datetime | None = None, limit: int | None = None
    ) -> list[models.Action]:
        """Newest first: what the server did about a job and its relaunches, or about anything."""
        call = Paged("ListActions", models.Action, limit, run_id=run_id, since_time=since)
        return self._transport.paged(call)

    def create_token(self, name: str, role: models.Role, *, node: str = "") -> models.NewToken:
        """Its `secret` is shown only this once. `node` ties an agent's token to one node's name."""
        call = calls.unary("CreateToken", models.NewToken, name=name, role=role, node=node)
        return self._transport.unary(call)

    def list_tokens(self, *, limit: int | None = None) -> list[models.Token]:
        """Oldest first, with those that were revoked."""
        return self._transport.paged(Paged("ListTokens", models.Token, limit))

    def revoke_token(self, name: str) -> models.Token:
        """Refuses the token from now on, and ends its open streams. Its jobs go on."""
        return self._transport.unary(calls.unary("RevokeToken", models.Token, name=name))

    def get_dashboard_link(
        self, run_id: str = "", *, attempt: int | None = None
    ) -> models.DashboardLink:
        """The stable link to a run's or a job's page, or with no id to the list of runs."""
        host = browser_host(self._transport.endpoint)
        call = calls.unary(
            "GetDashboardLink", models.DashboardLink, run_id=run_id, attempt=attempt, host=host
        )
        return self._transport.unary(call)

    def create_sign_in_link(self, run_id: str = "") -> models.DashboardLink:
        """A link to the same page that signs one browser in as this client's token."""
        host = browser_host(self._transport.endpoint)
        call = calls.unary("CreateSignInLink", models.DashboardLink, run_id=run_id, host=host)
        return self._transport.unary(call)

    def list_sessions(
        self, *, states: Iterable[models.SessionState] = (), limit: int | None = None
    ) -> list[models.Session]:
        """Newest first."""
        return self._transport.paged(Paged("ListSessions", models.Session, limit, states=states))

    def list_jobs(
        self,
        *,
        states: Iterable[models.JobState] = (),
        search: str = "",
        session_id: str = "",
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[models.Job]:
        """Newest first."""
        call = Paged(
            "ListJobs",
            models.Job,
            limit,
            states=states,
            search=search,
            session_id=session_id,
            since_time=since,
        )
        return self._transport.paged(call)

    def list_runs(
        self,
        *,
        job_id: str = "",
        states: Iterable[models.RunState] = (),
        search: str = "",
        session_id: str = "",
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[models.Run]:
        """Newest first."""
        call = Paged(
            "ListRuns",
            models.Run,
            limit,
            job_id=job_id,
            states=states,
            search=search,
            session_id=session_id,
            since_time=since,
        )
        return self._transport.paged(call)

    def list_diagnoses(
        self,
        *,
        states: Iterable[models.RunState] = (),
        search: str = "",
        session_ids: Iterable[str] = (),
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[models.Diagnosis]:
        """In brief, of runs and of jobs that have none. Newest first."""
        call = Paged(
            "ListDiagnoses",
            models.Diagnosis,
            limit,
            states=states,
            search=search,
            session_ids=[session_ids] if isinstance(session_ids, str) else session_ids,
            since_time=since,
        )
        return self._transport.paged(call)

    def list_attempts(
        self,
        run_id: str,
        *,
        states: Iterable[models.AttemptState] = (),
        max_number: int | None = None,
        limit: int | None = None,
    ) -> list[models.Attempt]:
        """Latest first."""
        filters = {"states": states, "max_number": max_number}
        call = Paged("ListAttempts", models.Attempt, limit, run_id=run_id, **filters)
        return self._transport.paged(call)

    def list_workers(
        self,
        run_id: str,
        *,
        attempt: int | None = None,
        rank: int | None = None,
        states: Iterable[models.WorkerState] = (),
        node_id: str = "",
        search: str = "",
        without_usage: bool = False,
        limit: int | None = None,
    ) -> list[models.Worker]:
        """An attempt's workers by rank; the latest attempt's by default."""
        call = Paged(
            "ListWorkers",
            models.Worker,
            limit,
            run_id=run_id,
            attempt=attempt,
            rank=rank,
            states=states,
            node_id=node_id,
            search=search,
            without_usage=without_usage,
        )
        return self._transport.paged(call)

    def list_reports(
        self,
        run_id: str,
        *,
        checkpoints_only: bool = False,
        newest_first: bool = False,
        limit: int | None = None,
    ) -> list[models.Report]:
        """The metrics and checkpoints of `ray.train.report`, oldest first by default."""
        options = {"checkpoints_only": checkpoints_only, "newest_first": newest_first}
        call = Paged("ListReports", models.Report, limit, run_id=run_id, **options)
        return self._transport.paged(call)

    def list_failures(
        self,
        run_id: str = "",
        *,
        job_id: str = "",
        attempt: int | None = None,
        causes: Iterable[models.Cause] = (),
        node_id: str = "",
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[models.Failure]:
        """Newest first: those of one run, of all the runs of `job_id`, or of everything."""
        call = Paged(
            "ListFailures",
            models.Failure,
            limit,
            run_id=run_id,
            job_id=job_id,
            attempt=attempt,
            causes=causes,
            node_id=node_id,
            since_time=since,
        )
        return self._transport.paged(call)
