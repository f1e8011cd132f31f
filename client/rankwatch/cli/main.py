"""The command group, and what becomes of errors."""

import atexit
import gc
import logging
import os
import sys
from typing import Any

import click

from rankwatch import errors
from rankwatch.cli.catalog import SECTIONS, Commands
from rankwatch.cli.common import Exit, connection_options
from rankwatch.cli.completion import command as _  # noqa: F401  Teaches click our completion.
from rankwatch_protos.wording.text import clean

EXITS: dict[type[errors.RankwatchError], Exit] = {
    errors.InvalidInput: Exit.BAD_INPUT,
    errors.NotFound: Exit.BAD_INPUT,
    errors.AlreadyExists: Exit.BAD_INPUT,
    errors.LimitExceeded: Exit.BAD_INPUT,
    errors.DeadlineExceeded: Exit.TIMED_OUT,
}


class Sections(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Click would exit with 1, which says that the job failed.
            os._exit(Exit.PIPE_CLOSED)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = [self.commands[name] for name in names]
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:10}", c.get_short_help_str(68)) for c in commands])


@click.group(
    cls=Sections,
    commands=Commands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="rankwatch", message="rankwatch %(version)s")
@connection_options
def rankwatch() -> None:
    """Launch Ray Train jobs, and see where every rank is, which one failed, and why.

    An ID is a job's or a run's id, the beginning of one, or its name.
    """
    # gRPC would log each failed handshake. The Ray that these two start must not inherit this.
    if click.get_current_context().invoked_subcommand not in ("up", "demo"):
        os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


def main() -> None:
    atexit.register(gc.freeze)  # Spares the exit its passes over all that was imported.
    logging.basicConfig(format="%(message)s")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            # A job's text may not fit the terminal's encoding.
            stream.reconfigure(errors="replace")
    try:
        sys.exit(rankwatch.main(prog_name="rankwatch", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except errors.RankwatchError as error:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {clean(str(error))}", err=True)
        sys.exit(EXITS.get(type(error), Exit.UNAVAILABLE))
    except click.Abort:
        sys.exit(Exit.INTERRUPTED)
