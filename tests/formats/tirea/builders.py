"""Pieces of tirea threads, for tests."""

import json

import unspool

EPOCH = 1_780_000_000_000


def id_at(milliseconds):
    digits = f"{EPOCH + milliseconds:012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-000000000000"


def message(role, content, run=None, step=None, **keys):
    metadata = {"run_id": run} | ({} if step is None else {"step_index": step})
    return {"role": role, "content": content, **keys} | ({"metadata": metadata} if run else {})


def calling(*call_ids, tool="look", **keys):
    calls = [{"id": each, "name": tool, "arguments": {}} for each in call_ids]
    return message("assistant", "call " + " ".join(call_ids), tool_calls=calls, **keys)


def result(call_id, **keys):
    return message("tool", f"result {call_id}", tool_call_id=call_id, **keys)


def setting(path, value):
    return {"op": "set", "path": path if type(path) is list else [path], "value": value}


def tracked(*ops, **keys):
    return {"patch": {"ops": list(ops)}, **keys}


def write(key, value=True, **keys):
    return tracked(setting(key, value), **keys)


def call_finished(call_id, status="succeeded", tool="look"):
    state = {"call_id": call_id, "status": status}
    path = ["__tool_call_scope", call_id, "tool_call_state"]
    return tracked(setting(path, state), source=f"tool:{tool}")


def run_value(run, status="running", **keys):
    return {"id": run, "status": status, **keys}


def run_patch(run, status="running", **keys):
    source = "agentos_prepare_run" if status == "running" else "agent_loop"
    return write("__run", run_value(run, status, **keys), source=source)


def counters(used, made):
    totals = {"total_input_tokens": used, "total_output_tokens": made}
    ops = (
        {"op": "lattice_merge", "path": ["__kernel", "stop_policy_runtime", key], "value": {"_": n}}
        for key, n in totals.items()
    )
    return tracked(*ops, source="agent:phase")


def thread(messages=(), patches=(), state=None, version=0, **keys):
    lists = {"messages": list(messages), "patches": list(patches)}
    return {
        "_version": version,
        "id": "t",
        "state": {} if state is None else state,
        **lists,
        **keys,
    }


def run_record(run, status="done", **keys):
    return {"run_id": run, "thread_id": "t", "status": status, "updated_at": EPOCH, **keys}


def stored(value):
    """As tirea's store writes it."""
    return json.dumps(value, indent=2, sort_keys=True)


def save(folder, value, name=None):
    path = folder / (name or f"{value['id']}.json")
    path.write_text(stored(value))
    return path


def save_run(folder, record):
    (folder / "_runs").mkdir(exist_ok=True)
    return save(folder / "_runs", record, f"{record['run_id']}.json")


def opened(folder, value):
    return unspool.open(save(folder, value)).timeline()


def outline(timeline):
    """Messages by their text, patches as p0, p1, …, and other steps by their kind."""
    rows, patches = [], 0
    for step in timeline.steps():
        if "patch" in step.record:
            rows.append(f"p{patches}")
            patches += 1
        else:
            rows.append(step.record.get("content", step.kind))
    return rows


def line_of(text, needle):
    return text[: text.index(needle)].count("\n") + 1
