"""Lines of a Codex rollout, for tests."""

import json

import unspool
from support import FIXTURES, write_lines

PARENT = "0c0de000-0000-7000-8000-00000000000a"
CHILD = "0c0de000-0000-7000-8000-00000000000b"
FORK = "0c0de000-0000-7000-8000-00000000000c"
LEGACY = "0c0de000-0000-7000-8000-00000000000d"


def name_of(thread_id):
    return f"rollout-2026-03-02T09-00-00-{thread_id}.jsonl"


def fixture(thread_id):
    return FIXTURES / "codex" / name_of(thread_id)


def line(kind, **payload):
    return {"timestamp": "2026-03-02T09:00:00.000Z", "type": kind, "payload": payload}


def meta(thread_id=PARENT, **keys):
    return line("session_meta", id=thread_id, cwd="/srv/ferry", model_provider="test", **keys)


def item(kind, **keys):
    return line("response_item", type=kind, **keys)


def event(kind, **keys):
    return line("event_msg", type=kind, **keys)


def said(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return item("message", role=role, content=[{"type": kind, "text": text}])


def typed(text):
    return [said("user", text), event("user_message", message=text)]


def call(call_id, name="shell_command", **arguments):
    return item("function_call", call_id=call_id, name=name, arguments=json.dumps(arguments))


def output(call_id, text, kind="function_call_output"):
    return item(kind, call_id=call_id, output=text)


def usage(tokens):
    counts = {"input_tokens": tokens, "cached_input_tokens": 4, "output_tokens": 10}
    return {**counts, "total_tokens": tokens + 10}


def count(tokens, running):
    info = {"last_token_usage": usage(tokens), "total_token_usage": {"total_tokens": running}}
    return event("token_count", info=info)


def usage_record(response_id, tokens, thread_id=PARENT):
    keys = {"response_id": response_id, "thread_id": thread_id, "usage": usage(tokens)}
    return line("token_usage_record", **keys)


def numbered(lines, first=0):
    return [{"ordinal": ordinal, **each} for ordinal, each in enumerate(lines, first)]


def written(folder, lines):
    folder.mkdir(parents=True, exist_ok=True)
    return write_lines(folder / name_of(lines[0]["payload"]["id"]), lines)


def opened(folder, lines):
    return unspool.open(written(folder, lines))


def conversation(timeline, at="end"):
    return [(message.role, message.content) for message in timeline.at(at).messages]
