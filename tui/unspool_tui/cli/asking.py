"""`fork --side-chat --ask`: the answer to a side chat, and follow-up questions."""

import sys
from pathlib import Path

import click

from unspool.rerun.side_chat import Provider, SideChat
from unspool.workspace.log import open_log
from unspool_tui.cli.output import flush, has_keyboard, print_piece


def answer_side_chat(path: Path, thread: str, provider: Provider, *, as_json: bool) -> str:
    """Print the answer as it streams, and on a terminal take more questions. Returns the last."""
    with open_log(path, format="unspool") as log:
        chat = SideChat(log.timeline(thread).at("end"), provider)
    question = None
    while True:
        pieces: list[str] = []
        chat.ask(question, pieces.append if as_json else print_piece)
        if as_json:
            return "".join(pieces)
        print_piece("\n")
        flush()
        if not (has_keyboard() and sys.stdout.isatty()):
            return ""
        try:
            question = click.prompt("Follow up (Enter ends)", "", show_default=False, err=True)
        except click.Abort:
            return ""
        if not question.strip():
            return ""
