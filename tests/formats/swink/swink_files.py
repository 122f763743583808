"""Builders for swink's files."""

import json

from support import replace_by_rename

START = 1_790_000_000


def totals(input=0, output=0, cache_read=0, cache_write=0):
    parts = {"input": input, "output": output, "cache_read": cache_read, "cache_write": cache_write}
    return parts | {"total": sum(parts.values())}


def text(words):
    return [{"type": "text", "text": words}] if words else []


def user(words, at=0, **keys):
    return {"role": "user", "content": text(words), "timestamp": START + at, **keys}


def tool_call(call_id, name, **arguments):
    call = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
    return call | {"partial_json": None}


def reply(words, *blocks, at=0, **keys):
    calls = any(block["type"] == "tool_call" for block in blocks)
    return {
        "role": "assistant",
        "content": [*text(words), *blocks],
        "provider": "acme",
        "model_id": "acme-large",
        "usage": totals(100, 10),
        "cost": totals(0.25, 0.25, 0.0, 0.0),
        "stop_reason": "tool_use" if calls else "stop",
        "error_message": None,
        "timestamp": START + at,
        **keys,
    }


def result(call_id, words, at=0, **keys):
    return {
        "role": "tool_result",
        "tool_call_id": call_id,
        "content": text(words),
        "is_error": False,
        "timestamp": START + at,
        "details": None,
        **keys,
    }


def custom(type_name, data):
    return {"type": type_name, "data": data}


def grouped(messages, prefix=""):
    """A mixed list as the three keys that hold it."""
    lists, order = {"Llm": [], "Custom": []}, []
    for message in messages:
        kind = "Llm" if "role" in message else "Custom"
        order.append({"kind": kind, "index": len(lists[kind])})
        lists[kind].append(message)
    omissible = {f"{prefix}custom_messages": lists["Custom"], f"{prefix}message_order": order}
    return {f"{prefix}messages": lists["Llm"], **{k: v for k, v in omissible.items() if v}}


def checkpoint(id, mixed, at=0, **keys):
    return {
        "id": id,
        "system_prompt": "You weigh things.",
        "provider": "acme",
        "model_id": "acme-large",
        **grouped(mixed),
        "turn_count": 0,
        "usage": totals(),
        "cost": totals(0.0, 0.0, 0.0, 0.0),
        "created_at": START + at,
        **keys,
    }


def save(folder, data):
    path = folder / f"{data['id']}.json"
    replace_by_rename(path, json.dumps(data, indent=2, ensure_ascii=False))
    return path


def conversation(turns, opening="Weigh the crates."):
    """A question, then a call and its result for each turn."""
    messages = [user(opening)]
    for n in range(turns):
        messages += [reply("", tool_call(f"c{n}", "weigh", crate=n)), result(f"c{n}", f"{n} kg")]
    return messages


def turn(n, prefix="run", **keys):
    """What the policy saves after turn `n`."""
    keys = {"turn_count": n, "state": {"weighed": n + 1}} | keys
    return checkpoint(f"{prefix}-turn-{n}", conversation(n + 1), **keys)


def meta(sequence=1, **keys):
    times = {"created_at": "2026-09-21T14:13:20.123456789Z", "updated_at": "2026-09-21T14:20:00Z"}
    return {"id": "s", "title": "Crates", **times, "version": 1, "sequence": sequence, **keys}


def state_line(state):
    return {"_state": True, "data": state}


def entry(entry_type, at=0, **data):
    return {"entry_type": entry_type, "data": data | {"timestamp": START + at}}


BEGIN = {"_append": True, "phase": "begin"}


def commit(sequence, **keys):
    return {"_meta": True, "data": meta(sequence, **keys)}


def said(frame):
    return [message.content for message in frame.messages]


def kinds_of(timeline):
    return [step.kind for step in timeline.steps()]
