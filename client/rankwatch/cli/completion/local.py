"""Values that complete with no server. Each is a parameter's `shell_complete`."""

from collections.abc import Callable, Sequence

import click
from click.shell_completion import CompletionItem

from rankwatch import models

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def files(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="file")]


def folders(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="dir")]


def one_of(words: Sequence[str], *, listed: bool = False) -> Completer:
    """With `listed`, several may be joined by commas."""

    def complete(
        context: click.Context, parameter: click.Parameter, begun: str
    ) -> list[CompletionItem]:
        *before, last = begun.split(",") if listed else [begun]
        fitting = (w for w in words if w.lower().startswith(last.lower()) and w not in before)
        return [CompletionItem(",".join([*before, word])) for word in fitting]

    return complete


backends = one_of(["gloo", "nccl"])
hang_actions = one_of([each.name.lower() for each in models.OnHang if each.value])
strategies = one_of([each.name for each in models.PlacementStrategy if each.value])
