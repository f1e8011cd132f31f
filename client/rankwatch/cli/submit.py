"""The command that launches."""

import os
import sys
from typing import Any

import click

from rankwatch.cli.checkup_view import warning_lines
from rankwatch.cli.common import Exit, connect, pairs, print_json, query_options
from rankwatch.cli.completion import local
from rankwatch.cli.dashboard import show_link, stable_link
from rankwatch.cli.jobs import timeout_option, wait_and_report
from rankwatch.cli.worker_options import with_worker_pairs, worker_options
from rankwatch.convert import to_proto
from rankwatch.errors import InvalidInput
from rankwatch_protos.limits import UPLOAD_BYTES
from rankwatch_protos.v1 import job_pb2
from rankwatch_protos.wording.units import format_bytes

AFTER_DASHES = (
    "The script's own arguments go after --, as in: rankwatch submit train.py -- --epochs 3"
)


class SubmitCommand(click.Command):
    """Takes all that follows -- as the script's, untouched."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:split])
        except click.UsageError as error:
            if isinstance(error, click.NoSuchOption) or "extra argument" in error.message:
                raise click.UsageError(f"{error.format_message()}\n{AFTER_DASHES}", ctx) from None
            raise
        ctx.params["args"] = args[split + 1 :] or None
        return rest


@click.command(cls=SubmitCommand)
@click.argument(
    "entrypoint",
    required=False,
    metavar="[SCRIPT | FILE:FUNCTION] [-- ARGS]",
    shell_complete=local.files,
)
@click.option(
    "--file",
    "-f",
    metavar="JOB.yaml",
    shell_complete=local.files,
    help="Read the job from a file. Flags override it.",
)
@click.option("--wait", "-w", is_flag=True, help="Wait for the verdict; exit 0 only on success.")
@timeout_option
@click.option("--name", metavar="NAME", help="A name for the job, and for a function's run.")
@click.option(
    "--working-dir",
    metavar="FOLDER",
    shell_complete=local.folders,
    help="The folder to upload. [default: the current one for a relative path, else the file's]",
)
@click.option(
    "--env",
    "-e",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="A variable for the job. With no value, yours is taken.",
)
@click.option("--pip", multiple=True, metavar="REQUIREMENT", help="A package to install first.")
@click.option(
    "--request-id", metavar="ID", help="Launch only once, however often this is repeated."
)
@click.option(
    "--on-hang",
    metavar="ACTION",
    shell_complete=local.hang_actions,
    help="report, restart or fail. [default: report]",
)
@click.option(
    "--hang-timeout", metavar="TIME", help="How long a rank may be stuck, such as 90s or 10m."
)
@click.option(
    "--max-restarts",
    metavar="N",
    help="How often a hang is restarted before it fails. [default: 3]",
)
@click.option(
    "--retries",
    metavar="N",
    help="How often to relaunch after a fault that is not the program's. [default: 0]",
)
@worker_options("Function: ")
@click.option(
    "--backend",
    metavar="NAME",
    shell_complete=local.backends,
    help="Function: gloo or nccl. [default: nccl with GPUs]",
)
@click.option(
    "--config",
    "-c",
    multiple=True,
    metavar="KEY=VALUE",
    help="Function: a value in its config, read as YAML.",
)
@click.option(
    "--max-failures", metavar="N", help="Function: how often Ray retries; -1 for ever. [default: 0]"
)
@click.option(
    "--storage-path",
    metavar="PATH",
    shell_complete=local.folders,
    help="Function: where checkpoints go. [default: ~/ray_results]",
)
@click.option("--force", is_flag=True, help="Function: launch even if the workers can never fit.")
@query_options
def submit(
    entrypoint: str | None,
    file: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Launch an unchanged script, or a training function.

    The working folder is uploaded without what .gitignore lists, up to 100 MiB packed.
    """
    if (entrypoint is None) == (file is None):
        raise click.UsageError("Give one of SCRIPT, FILE:FUNCTION and -f JOB.yaml.")
    if timeout is not None and not wait:
        raise click.UsageError("--timeout limits --wait; give both.")
    client, options = connect(), _options(flags)
    options["progress"] = None if as_json else _show_upload
    job = (
        client.submit_file(file, **options) if file else client.submit(entrypoint or "", **options)
    )
    if job.warnings:
        click.echo(warning_lines(job.warnings), err=True)
    if wait:
        if not as_json:
            click.echo(f"submitted {job.id}", err=True)
            show_link(stable_link(client, job.id))
        return wait_and_report(client, job.id, timeout, as_json=as_json, replay=True)
    link = stable_link(client, job.id)
    if as_json:
        print_json(to_proto(job_pb2.Job, job), link=link)
    else:
        click.echo(job.id)
        show_link(link)
        click.echo(f"next: rankwatch wait {job.id}   (or ranks, logs -f, why, stop)", err=True)
    return Exit.OK


def _options(flags: dict[str, Any]) -> dict[str, Any]:
    from rankwatch.yaml_text import parse_value

    variables = [_with_own_value(item) for item in flags["env"]]
    flags["env"] = pairs("--env", variables)
    flags = with_worker_pairs(flags)
    flags["config"] = {
        key: parse_value(text) for key, text in pairs("--config", flags["config"]).items()
    }
    return {key: value for key, value in flags.items() if value not in (None, (), {})}


def _with_own_value(item: str) -> str:
    if "=" in item:
        return item
    if item not in os.environ:
        raise InvalidInput(f"--env: {item} is not set here; write {item}=VALUE")
    return f"{item}={os.environ[item]}"


def _show_upload(sent: int, total: int) -> None:
    if sent == total:
        limit = format_bytes(UPLOAD_BYTES)
        line = f"uploaded the working folder: {format_bytes(total)} (limit {limit})\n"
    else:
        line = f"uploading: {format_bytes(sent)} of {format_bytes(total)}" * sys.stderr.isatty()
    sys.stderr.write("\r\x1b[K" * sys.stderr.isatty() + line)
    sys.stderr.flush()
