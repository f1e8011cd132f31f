"""Where each command is, so that a process imports only the one that it runs."""

import importlib
from collections import UserDict

import click

# Under each title of `--help`, the module of each command. Its function has the command's name.
SECTIONS = {
    "Start": {
        "demo": "daemons",
        "up": "daemons",
        "server": "daemons",
        "agent": "daemons",
        "token": "tokens",
        "completion": "completion.command",
    },
    "Launch": {
        "doctor": "doctor",
        "plan": "plan",
        "submit": "submit",
        "wait": "jobs",
        "stop": "jobs",
    },
    "Ask": {
        "why": "queries",
        "top": "top.command",
        "dashboard": "dashboard",
        "explain": "explain",
        "export": "export",
        "ranks": "queries",
        "placement": "placement",
        "stacks": "stacks",
        "profile": "stacks",
        "logs": "queries",
        "metrics": "queries",
        "nodes": "queries",
        "gpus": "gpus",
        "jobs": "queries",
        "runs": "queries",
        "failures": "queries",
    },
    "Recover": {"quarantine": "recovery", "actions": "recovery"},
}
MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}


class Commands(UserDict[str, click.Command]):
    def __init__(self) -> None:
        super().__init__(dict.fromkeys(MODULES))  # type: ignore[arg-type]

    def __getitem__(self, name: str) -> click.Command:
        module = importlib.import_module(f"rankwatch.cli.{MODULES[name]}")
        command: click.Command = getattr(module, name)
        return command
