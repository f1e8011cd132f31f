"""What the commands share: options, exit codes, the client and JSON output."""

import enum
import inspect
import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, TypeVar

import click
from google.protobuf import json_format
from google.protobuf.message import Message

from rankwatch.cli.completion import local
from rankwatch.client import Client
from rankwatch.errors import InvalidInput
from rankwatch.open_enum import OpenEnum
from rankwatch.settings import find_home

F = TypeVar("F", bound=Callable[..., Any])

AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
AGE_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
TLS_FLAGS = {
    "--tls": ("", "Use TLS, and trust this system's authorities."),
    "--tls-ca": ("FILE", "Use TLS, and trust only these authorities."),
    "--server-name": ("NAME", "The name in the server's certificate."),
    "--client-cert": ("FILE", "A certificate to show the server."),
    "--client-key": ("FILE", "Its key."),
}


class Exit(enum.IntEnum):
    OK = 0
    NOT_SUCCEEDED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    TIMED_OUT = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def setting(*names: str, **attributes: Any) -> Callable[[F], F]:
    """An option that may stand before or after the command. `settings` returns its value."""

    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        if value is not None and value is not False:
            context.ensure_object(dict)[option.name] = value

    return click.option(*names, callback=keep, expose_value=False, **attributes)


def home_option(command: F) -> F:
    text = "The folder for state. [env: RANKWATCH_HOME; default: ~/.rankwatch]"
    return setting("--home", metavar="FOLDER", shell_complete=local.folders, help=text)(command)


def token_option(command: F) -> F:
    text = "The server's token. [env: RANKWATCH_TOKEN; default: the home's]"
    return setting("--token", metavar="TOKEN", help=text)(command)


def tls_options(command: F) -> F:
    for flag, (metavar, text) in reversed(TLS_FLAGS.items()):
        shown = f"{text} [env: RANKWATCH_{flag[2:].replace('-', '_').upper()}]"
        kind = {"metavar": metavar} if metavar else {"is_flag": True}
        complete = local.files if metavar == "FILE" else None
        command = setting(flag, help=shown, shell_complete=complete, **kind)(command)
    return command


def connection_options(command: F) -> F:
    text = "The server. [env: RANKWATCH_ADDRESS; default: the home's, or 127.0.0.1:7465]"
    others = token_option(home_option(tls_options(command)))
    return setting("--address", metavar="HOST:PORT", help=text)(others)


def json_option(command: F) -> F:
    return click.option("--json", "as_json", is_flag=True, help="Print the API's reply as JSON.")(
        command
    )


def query_options(command: F) -> F:
    return json_option(connection_options(command))


def settings() -> dict[str, Any]:
    return click.get_current_context().ensure_object(dict)


def home() -> Path:
    return find_home(settings().get("home"))


def connect(**options: Any) -> Client:
    return click.get_current_context().with_resource(Client(**settings(), **options))


def print_json(message: Message, *, one_line: bool = False, link: str = "") -> None:
    """`link` is added as `dashboardUrl`, which depends on who asks and so is in no record."""
    # Protobuf renamed this argument in version 5.26.
    names = ("always_print_fields_with_no_presence", "including_default_value_fields")
    accepted = inspect.signature(json_format.MessageToDict).parameters
    with_zeros: Any = {next(name for name in names if name in accepted): True}
    fields = json_format.MessageToDict(message, **with_zeros)
    if link:
        fields["dashboardUrl"] = link
    click.echo(json.dumps(fields, indent=None if one_line else 2))


def pairs(flag: str, items: Sequence[str]) -> dict[str, str]:
    for item in items:
        if "=" not in item[1:]:
            raise InvalidInput(f"{flag}: {item!r} must be NAME=VALUE")
    return dict(item.split("=", 1) for item in items)


def enum_option(flag: str, kind: type[OpenEnum], text: str) -> Callable[[F], F]:
    """A filter that may be repeated or list several values, in any letter case."""
    names = [member.name.lower() for member in kind if member.value]

    def parse(
        context: click.Context, option: click.Parameter, values: tuple[str, ...]
    ) -> list[OpenEnum]:
        words = [word.strip().lower().replace("-", "_") for v in values for word in v.split(",")]
        # The names that --json prints have a prefix, such as JOB_STATE_.
        words = [re.sub(r"^(\w+_state|cause)_", "", word) for word in words]
        if wrong := [word for word in words if word not in names]:
            raise click.BadParameter(f"{wrong[0]!r} is not one of {', '.join(names)}")
        return [kind[word.upper()] for word in words]

    shown = f"{text}: {', '.join(names)}." if len(names) < 10 else f"{text}, such as {names[1]}."
    return click.option(
        flag,
        f"{flag[2:]}s",
        multiple=True,
        metavar="NAME",
        callback=parse,
        help=shown,
        shell_complete=local.one_of(names, listed=True),
    )


def history_options(command: F) -> F:
    def parse(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
        if text is None:
            return None
        try:
            if age := AGE.fullmatch(text.strip()):
                return datetime.now(timezone.utc) - timedelta(
                    seconds=float(age[1]) * AGE_SECONDS[age[2]]
                )
            return datetime.fromisoformat(text.replace("Z", "+00:00")).astimezone()
        except (ValueError, OverflowError):
            raise click.BadParameter(
                "give an age such as 30m, 2h or 7d, or a time such as 2026-01-31T14:00"
            ) from None

    since = click.option(
        "--since", metavar="AGE", callback=parse, help="Only newer than this: 2h, 7d, or a date."
    )
    limit = click.option(
        "--limit",
        "-n",
        type=click.IntRange(0),
        metavar="N",
        help="At most this many; 0 for all. [default: 50, and all with --json]",
    )
    return since(limit(query_options(command)))
