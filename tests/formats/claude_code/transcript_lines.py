"""Lines of a Claude Code transcript, for tests."""

import unspool
from support import FIXTURES, write_lines

SESSION = "5b1e7c52-90aa-4d3b-8c11-2f6e0d4a7b93"
FIXTURE = FIXTURES / "claude-code" / f"{SESSION}.jsonl"


def tree_line(kind, uuid, parent, **keys):
    common = {"isSidechain": False, "cwd": "/srv/bakery", "sessionId": SESSION}
    time = "2026-03-02T09:00:00.000Z"
    return {"type": kind, "uuid": uuid, "parentUuid": parent, **common, "timestamp": time, **keys}


def prompt(uuid, parent, content=None, **keys):
    message = {"role": "user", "content": uuid if content is None else content}
    return tree_line("user", uuid, parent, message=message, **keys)


def reply(uuid, parent, block=None, *, id=None, stop="end_turn", out=10, **keys):
    block = block or uuid
    message = {
        "id": id or f"msg_{uuid}",
        "role": "assistant",
        "model": "claude-test",
        "content": [{"type": "text", "text": block} if type(block) is str else block],
        "stop_reason": stop,
        "usage": {"input_tokens": 3, "cache_read_input_tokens": 100, "output_tokens": out},
    }
    return tree_line("assistant", uuid, parent, message=message, **keys)


def use(uuid, parent, call_id, name="Read", arguments=None, **keys):
    block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments or {}}
    return reply(uuid, parent, block, stop="tool_use", **keys)


def result(uuid, parent, call_id, text="ok", *, error=False, **keys):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": error}
    return prompt(uuid, parent, [block], **keys)


def attachment(uuid, parent, kind="date", **facts):
    return tree_line("attachment", uuid, parent, attachment={"type": kind, **facts})


def boundary(uuid, old_leaf, preserved=()):
    facts = {"trigger": "auto", "preTokens": 9000, "preservedMessages": {"uuids": [*preserved]}}
    keys = {"subtype": "compact_boundary", "logicalParentUuid": old_leaf, "compactMetadata": facts}
    return tree_line("system", uuid, None, **keys)


def opened(folder, lines, name=f"{SESSION}.jsonl"):
    return unspool.open(write_lines(folder / name, lines))


def texts(timeline, at="end"):
    return [message.content for message in timeline.at(at).messages]
