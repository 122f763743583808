"""A fork that Claude Code can resume: the lines of one path through the tree, with a new id."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from unspool.adapter import Draft, Message, Written, kinds
from unspool.adapter.reader import Ref
from unspool.dialects import anthropic
from unspool.errors import Refusal
from unspool.formats import transcripts
from unspool.formats.claude_code import lines
from unspool.formats.transcripts import UUID, ForkedMessages, fresh_id
from unspool.model.detached import peek
from unspool.model.native import blocks_with_text, own_text, with_arguments
from unspool.values.fields import lenient
from unspool.values.times import now
from unspool.values.types import MISSING, JsonObject

# What a new line takes over from the one before it.
_SETTING_KEYS = ("userType", "cwd", "version", "gitBranch")


def write_fork(draft: Draft, path: Path) -> Written:
    wanted = ForkedMessages.of(draft, lines.TOOL)
    named = path.stem if UUID.fullmatch(path.stem) else None
    session_id = transcripts.id_for_fork(draft, named, lines.TOOL)
    losses = transcripts.shared_losses(draft, lines.TOOL)
    by_step = dict(_path_lines(draft, losses))
    if wanted.edits or wanted.calls:
        sources = draft.source.steps_behind_messages(draft.frame.step)
        for position in wanted.edits:
            edited = [by_step[step] for step in sources[position]]
            _edit(edited, wanted.kept[position], position)
        for position, calls in wanted.calls.items():
            for line, call in product((by_step[step] for step in sources[position]), calls):
                line["message"] = with_arguments(line["message"], call.id, call.arguments)
    written = _linked(list(by_step.values()))
    _add(written, wanted.added)
    if not any(line.get("type") in ("user", "assistant") for line in written):
        raise Refusal(f"{lines.TOOL} cannot resume a session with no messages: add one")
    for line in written:
        if line["type"] == "assistant":
            # As Claude Code marks its own branches, so that these tokens are not counted twice.
            line["forkedFrom"] = {"sessionId": draft.source.id, "messageUuid": line["uuid"]}
        line.update(sessionId=session_id, isSidechain=False)
        line.pop("agentId", None)
    if prompt := draft.run_changes.get("system_prompt"):
        _replace_recorded_prompt(written, prompt)
    if draft.source.parent is not None:
        losses.append("The sub-agent becomes a session, with a session's system prompt and tools.")
    data, messages = transcripts.as_json_lines(written), [*wanted.kept, *wanted.added]
    return Written(data, session_id, _resume(draft, path), MISSING, messages, losses)


def _path_lines(draft: Draft, losses: list[str]) -> Iterator[tuple[Ref, JsonObject]]:
    """Copies of the tree lines up to the cut, by step."""
    source = draft.source
    for step in range(1, draft.frame.step + 1):
        if source.kind(step) == kinds.DAMAGED:
            losses.append(f"The damaged record of step {step} is left out.")
        elif source.kind(step) != kinds.MARKER:
            line = source.record(step)
            if line.get("uuid") or line["type"] in ("user", "assistant"):
                yield step, {**line, "uuid": line.get("uuid") or fresh_id()}


def _edit(sources: list[JsonObject], message: Message, position: int) -> None:
    """Give the lines that a message came from its new text.

    The API checks signatures and pairs calls with results, so only text blocks change.
    """
    first = sources[0]
    if first["type"] == "attachment":
        first["attachment"] = {**first["attachment"], "prompt": peek(message, "native")["content"]}
        return
    held = [block for line in sources for block in anthropic.blocks_of(line["message"])]
    if any(map(anthropic.is_server_result, held)):
        raise Refusal(f"message {position} is part of a tool's work that the provider did itself")
    if message.role == "tool":
        _edit_result(first, message)
        return
    if message.role == "system" and first["type"] == "user" and message.name != "summary":
        # Its old text may have been all that showed that nobody typed it.
        first["isMeta"] = True
    if type(first["message"]["content"]) is str and len(sources) == 1 and message.content:
        first["message"] = {**first["message"], "content": message.content}
        return
    text = own_text(message.content, {"content": held})
    with_text_block = [line for line in sources if lines.blocks_in(line, "text")]
    calling = [line for line in sources if lines.blocks_in(line, "tool_use")]
    target = [*with_text_block, *calling, sources[-1]][0]
    for line in sources:
        blocks = blocks_with_text(
            anthropic.blocks_of(line["message"]), text if line is target else ""
        )
        line["message"] = {**line["message"], "content": blocks}


def _edit_result(line: JsonObject, message: Message) -> None:
    blocks = [
        peek(message, "native") or {**block, "content": message.content}
        if block.get("tool_use_id") == message.tool_call_id
        else block
        for block in line["message"]["content"]
    ]
    line["message"] = {**line["message"], "content": blocks}
    # This copy of the result would contradict the new text.
    line.pop("toolUseResult", None)


def _replace_recorded_prompt(written: list[JsonObject], prompt: str) -> None:
    """Replace the system prompt in the lines, which on resuming wins over the command line's."""
    for line in written:
        if lenient(line.get("attachment"), "type", str) == "prompt_snapshot":
            line["attachment"] = {**line["attachment"], "systemPrompt": [prompt]}


def _linked(path: list[JsonObject]) -> list[JsonObject]:
    """The lines without those that an edit emptied, each linked to an earlier one as its parent."""
    kept: list[JsonObject] = []
    known: set[str] = set()
    for line in path:
        if line["type"] == "assistant" and line["message"]["content"] == []:
            continue
        parent = lines.parent_of(line)
        if parent not in known and (parent is not None or "parentUuid" not in line):
            key = "logicalParentUuid" if lines.is_boundary(line) else "parentUuid"
            line.update({"parentUuid": None, key: kept[-1]["uuid"] if kept else None})
        kept.append(line)
        known.add(line["uuid"])
    return kept


def _add(written: list[JsonObject], messages: Sequence[Message]) -> None:
    """Append a line for each new prompt or result, under the last line of the conversation."""
    leaf: str | None = None
    settings: JsonObject = {}
    for line in written:
        is_dialogue = line["type"] in ("user", "assistant") and not line.get("isMeta")
        follows = lines.parent_of(line) == leaf and line["type"] != "progress"
        if is_dialogue or follows or lines.is_boundary(line):
            leaf = line["uuid"]
        settings |= {key: line[key] for key in _SETTING_KEYS if key in line}
    for message in messages:
        # Claude Code writes a typed prompt as a string, and not as blocks.
        is_prompt = message.tool_call_id is None
        content = message.content if is_prompt else anthropic.write([message])[0]["content"]
        line = {"parentUuid": leaf, **settings, "type": "user"}
        leaf = fresh_id()
        line.update(message={"role": "user", "content": content}, uuid=leaf, timestamp=now())
        written.append(line)


def _resume(draft: Draft, path: Path) -> str:
    """The instructions for resuming the fork."""
    command = ["claude", "--resume", str(path)]
    for key, value in draft.run_changes.items():
        command.append(f"--{key.replace('_', '-')}={value}")
    folder = lenient(draft.base.state, "cwd", str)
    where = f"The session ran in {shlex.quote(folder)}. From there, run" if folder else "Run"
    return f"{where}:\n{shlex.join(command)}"
