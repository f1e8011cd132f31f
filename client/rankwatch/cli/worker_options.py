"""The flags that describe a request for workers, which `submit` and `plan` share."""

from collections.abc import Callable
from typing import Any

import click

from rankwatch.cli.common import F, pairs
from rankwatch.cli.completion import local

# Each flag's names, its value and its help. A value with "=" can be repeated.
FLAGS = (
    (["--workers"], "N|MIN-MAX", "how many workers. [default: 1]"),
    (["--cpus-per-worker"], "N", "CPUs that each reserves. [default: 1, or 0 with GPUs]"),
    (["--gpus-per-worker"], "N", "GPUs that each reserves."),
    (["--memory-per-worker"], "SIZE", "memory that each reserves, such as 16GiB."),
    (["--resource", "resources_per_worker"], "NAME=N", "a custom resource that each reserves."),
    (["--strategy"], "S", "PACK, SPREAD, STRICT_PACK or STRICT_SPREAD. [default: PACK]"),
    (["--accelerator-type"], "TYPE", "only nodes with this accelerator, such as H100."),
    (["--label", "label_selector"], "NAME=VALUE", "only nodes so labelled; also !V and in(A,B)."),
)


def worker_options(prefix: str = "") -> Callable[[F], F]:
    def add(command: F) -> F:
        for names, value, text in reversed(FLAGS):
            text = prefix + text if prefix else text[0].upper() + text[1:]
            complete = local.strategies if "--strategy" in names else None
            command = click.option(
                *names, metavar=value, multiple="=" in value, help=text, shell_complete=complete
            )(command)
        return command

    return add


def with_worker_pairs(flags: dict[str, Any]) -> dict[str, Any]:
    return flags | {
        "resources_per_worker": pairs("--resource", flags["resources_per_worker"]),
        "label_selector": pairs("--label", flags["label_selector"]),
    }
