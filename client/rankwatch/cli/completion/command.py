"""The `completion` command, and the answer that its scripts get.

A script runs `rankwatch` with no arguments, and the line up to the cursor in _RANKWATCH_LINE. The
answer's first line is "words", "file" or "dir", and each other has a word, a tab and a description.
Click's own scripts would expand patterns in words, and in bash break at each = and colon.
"""

import os
import re
import shlex
from itertools import dropwhile
from pathlib import Path

import click
from click.shell_completion import CompletionItem, ShellComplete, add_completion_class

CURSOR = "\0"
ASSIGNMENT = re.compile(r"\w+=")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for Tab completion in bash, zsh or fish.

    Put it where your shell finds it, then start a new shell:

    \b
      bash  rankwatch completion bash > ~/.rankwatch.bash
            echo 'source ~/.rankwatch.bash' >> ~/.bashrc
      zsh   rankwatch completion zsh > ~/.rankwatch.zsh
            echo 'source ~/.rankwatch.zsh' >> ~/.zshrc
      fish  mkdir -p ~/.config/fish/completions
            rankwatch completion fish > ~/.config/fish/completions/rankwatch.fish
    """
    click.echo(Path(__file__).with_name(f"rankwatch.{shell}").read_text(), nl=False)


class LineCompletion(ShellComplete):
    name = "line"

    def get_completion_args(self) -> tuple[list[str], str]:
        *before, begun = _split(os.environ.get("_RANKWATCH_LINE", "") + CURSOR)
        arguments = list(dropwhile(ASSIGNMENT.match, before))[1:]
        return list(map(os.path.expandvars, arguments)), begun.removesuffix(CURSOR)

    def complete(self) -> str:
        arguments, begun = self.get_completion_args()
        if "--" in arguments:  # The rest is a script's own.
            return "file"
        items = self.get_completions(arguments, begun)
        if items and items[0].type != "plain":
            return items[0].type
        return "\n".join(["words", *map(self.format_completion, items)])

    def format_completion(self, item: CompletionItem) -> str:
        return f"{item.value}\t{' '.join((item.help or '').split())}"


add_completion_class(LineCompletion)


def _split(line: str) -> list[str]:
    """The last word's quote may still be open."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words: list[str] = []
    try:
        words.extend(lexer)
    except ValueError:
        words.append(lexer.token)
    return words
