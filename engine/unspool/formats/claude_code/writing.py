"""A fork that Claude Code can resume: the lines of one path through the tree, with a new id."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from unspool.errors import Refusal
from unspool.formats import transcripts
from unspool.formats.claude_code import lines
from unspool.formats.transcripts import UUID, ForkedMessages, fresh_id
from unspool.formats.writing import Draft, Written
from unspool.model.message import Message
from unspool.replay import kinds
from unspool.replay.frame import snapshot_of
from unspool.values.fields import lenient
from unspool.values.times import now
from unspool.values.types import MISSING, JsonObject

# What a new line takes over from the one before it.
_SETTING_KEYS = ("userType", "cwd", "version", "gitBranch")
# The API checks signatures and pairs calls with results, so an edit leaves these as they are.
_KEPT_BLOCKS = ("thinking", "redacted_thinking", "tool_use", "tool_result")


def write_fork(draft: Draft, path: Path) -> Written:
    wanted = ForkedMessages.of(draft, lines.TOOL)
    named = path.stem if UUID.fullmatch(path.stem) else None
    session_id = transcripts.id_for_fork(draft, named, lines.TOOL)
    losses = transcripts.shared_losses(draft, lines.TOOL)
    by_step = dict(_path_lines(draft, losses))
    if wanted.edits:
        sources = transcripts.steps_behind_messages(draft.source.history, draft.frame.step)
        for position in wanted.edits:
            edited = [by_step[step] for step in sources[position]]
            _edit(edited, wanted.kept[position], position, losses)
    written = _linked(list(by_step.values()))
    _add(written, wanted.added)
    if not any(line.get("type") in ("user", "assistant") for line in written):
        raise Refusal(f"{lines.TOOL} cannot resume a session with no messages: add one")
    for line in written:
        line.update(sessionId=session_id, isSidechain=False)
        line.pop("agentId", None)
    if prompt := draft.run_changes.get("system_prompt"):
        _replace_recorded_prompt(written, prompt)
    if draft.source.parent is not None:
        losses.append("The sub-agent becomes a session, with a session's system prompt and tools.")
    data, messages = transcripts.as_json_lines(written), [*wanted.kept, *wanted.added]
    return Written(data, session_id, _resume(draft, path), MISSING, messages, losses)


def _path_lines(draft: Draft, losses: list[str]) -> Iterator[tuple[int, JsonObject]]:
    """Copies of the tree lines up to the cut, by step."""
    history = draft.source.history
    for step in range(1, draft.frame.step + 1):
        if history.kinds[step] == kinds.DAMAGED:
            losses.append(f"The damaged record of step {step} is left out.")
        elif history.kinds[step] != kinds.MARKER:
            line = history.store.record(history.handles[step])
            if line.get("uuid") or line["type"] in ("user", "assistant"):
                yield step, {**line, "uuid": line.get("uuid") or fresh_id()}


def _edit(sources: list[JsonObject], message: Message, position: int, losses: list[str]) -> None:
    if message.role == "tool":
        _edit_result(sources[0], message)
        return
    if message.role == "system" and sources[0]["type"] == "user" and message.name != "summary":
        # Its old text may have been all that showed that nobody typed it.
        sources[0]["isMeta"] = True
    text: list[JsonObject] = [{"type": "text", "text": message.content}] if message.content else []
    dropped = set()
    for line in sources:
        blocks: list[JsonObject] = []
        for block in lines.blocks_of(line["message"]):
            # The new text takes the place of the first old one, and goes before any call.
            if block["type"] == "tool_use" or block["type"] not in _KEPT_BLOCKS:
                blocks, text = [*blocks, *text], []
            if block["type"] in _KEPT_BLOCKS:
                blocks.append(block)
            elif block["type"] != "text":
                dropped.add(block["type"])
        blocks += text if line is sources[-1] else ()
        was_plain = type(line["message"]["content"]) is str and blocks
        line["message"] = {**line["message"], "content": message.content if was_plain else blocks}
    losses += [f"Editing message {position} drops its {name} block." for name in sorted(dropped)]


def _edit_result(line: JsonObject, message: Message) -> None:
    blocks = [
        {**block, "content": message.content}
        if block.get("tool_use_id") == message.tool_call_id
        else block
        for block in line["message"]["content"]
    ]
    line["message"] = {**line["message"], "content": blocks}
    # It would still tell of the old result.
    line.pop("toolUseResult", None)


def _replace_recorded_prompt(written: list[JsonObject], prompt: str) -> None:
    """A resumed session is sent the prompt that it recorded, whatever the command line says."""
    for line in written:
        if lenient(line.get("attachment"), "type", str) == "prompt_snapshot":
            line["attachment"] = {**line["attachment"], "systemPrompt": [prompt]}


def _linked(path: list[JsonObject]) -> list[JsonObject]:
    """Without lines that an edit emptied, and with every parent link leading to an earlier line."""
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
    leaf: str | None = None
    settings: JsonObject = {}
    for line in written:
        is_spoken = line["type"] in ("user", "assistant") and not line.get("isMeta")
        follows = lines.parent_of(line) == leaf and line["type"] != "progress"
        if is_spoken or follows or lines.is_boundary(line):
            leaf = line["uuid"]
        settings |= {key: line[key] for key in _SETTING_KEYS if key in line}
    for message in messages:
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id}
        content = message.content
        said = [{**result, "content": content}] if message.role == "tool" else content
        line = {"parentUuid": leaf, **settings, "type": "user"}
        leaf = fresh_id()
        line.update(message={"role": "user", "content": said}, uuid=leaf, timestamp=now())
        written.append(line)


def _resume(draft: Draft, path: Path) -> str:
    command = ["claude", "--resume", str(path)]
    for key, value in draft.run_changes.items():
        command.append(f"--{key.replace('_', '-')}={value}")
    folder = lenient(snapshot_of(draft.frame).state.value, "cwd", str)
    where = f"The session ran in {shlex.quote(folder)}. From there, run" if folder else "Run"
    return f"{where}:\n{shlex.join(command)}"
