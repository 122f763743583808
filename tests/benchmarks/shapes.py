"""Logs of other shapes. Each writer takes a path and a scale, which is 1 or 10."""

import json
import uuid

TEXT = "the quick brown fox jumps over the lazy dog " * 23


def _write(path, records):
    with path.open("w") as file:
        file.writelines(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def _header(state, thread="t"):
    return {"unspool": 1, "type": "thread", "id": thread, "state": state}


def _put(pointer, value, **keys):
    return {"type": "patch", "ops": [{"op": "add", "path": pointer, "value": value}], **keys}


def many_keys(path, scale):
    _write(path, [_header({}), *(_put(f"/key{n}", n) for n in range(10_000 * scale))])


def large_state(path, scale):
    count = 1000 * scale
    state = {"docs": [{"text": TEXT, "seen": 0} for _ in range(count)]}
    _write(path, [_header(state), *(_put(f"/docs/{n}/seen", 1) for n in range(count))])


def streamed_reply(path, scale):
    start = [{"type": "RUN_STARTED", "threadId": "t", "runId": "r"}]
    start += [{"type": "TEXT_MESSAGE_START", "messageId": "m"}]
    delta = {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": "word "}
    _write(path, start + [delta] * (10_000 * scale))


def many_messages(path, scale):
    roles = ("user", "assistant")
    said = (
        {"type": "message", "role": roles[n % 2], "content": f"line {n}"}
        for n in range(10_000 * scale)
    )
    _write(path, [_header({}), *said])


def threads_in_one_file(path, scale):
    names = [f"t{n}" for n in range(100 * scale)]
    steps = (_put("/n", n, thread=name) for n in range(50) for name in names)
    _write(path, [*(_header({}, name) for name in names), *steps])


def threads_in_one_folder(path, scale):
    path.mkdir()
    for number in range(100 * scale):
        _write(
            path / f"{number}.jsonl",
            [_header({}, f"t{number}"), *(_put("/n", n) for n in range(50))],
        )


def agent_host_log(path, scale):
    chat, time = "ahp-chat:/c", "2026-05-04T09:00:00.000Z"
    logged = {"_ahpLog": {"ts": time, "dir": "s2c", "connectionId": "c", "transport": "local"}}
    state = {"resource": chat, "title": "c", "status": 1, "modifiedAt": time, "turns": []}

    def actions():
        for number in range(255 * scale):
            turn = {"turnId": f"turn{number}"}
            message = {"text": f"question {number}", "origin": {"kind": "user"}}
            yield {"type": "chat/turnStarted", **turn, "startedAt": time, "message": message}
            yield {
                "type": "chat/responsePart",
                **turn,
                "part": {"kind": "markdown", "id": "p", "content": ""},
            }
            yield from [{"type": "chat/delta", **turn, "partId": "p", "content": TEXT[:22]}] * 100
            yield {"type": "chat/turnComplete", **turn, "duration": 5}

    request = {"jsonrpc": "2.0", "id": 1, "method": "subscribe", "params": {"channel": chat}}
    request["_ahpLog"] = logged["_ahpLog"] | {"dir": "c2s"}
    snapshot = {"snapshot": {"resource": chat, "state": state, "fromSeq": 0}}
    envelopes = (
        {"channel": chat, "action": action, "serverSeq": n} for n, action in enumerate(actions(), 1)
    )
    later = ({"jsonrpc": "2.0", "method": "action", "params": each, **logged} for each in envelopes)
    _write(path, [request, {"jsonrpc": "2.0", "id": 1, "result": snapshot, **logged}, *later])


def transcript(path, scale):
    def records():
        parent = None
        for number in range(2600 * scale):
            call = {
                "type": "tool_use",
                "id": f"toolu_{number}",
                "name": "Read",
                "input": {"file_path": f"/src/{number}.py"},
            }
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": TEXT * 3}
            usage = {"input_tokens": 9, "output_tokens": 9}
            reply = {
                "id": f"msg_{number}",
                "role": "assistant",
                "model": "m",
                "content": [call],
                "usage": usage,
            }
            for message in (reply, {"role": "user", "content": [result]}):
                own = str(uuid.UUID(int=2 * number + (message is not reply) + 1))
                links = {"uuid": own, "parentUuid": parent, "sessionId": str(uuid.UUID(int=0))}
                yield {
                    "type": message["role"],
                    **links,
                    "timestamp": "2026-05-04T09:00:00.000Z",
                    "cwd": "/src",
                    "message": message,
                }
                parent = own

    _write(path, records())


def tirea_thread(path, scale, version=0):
    count = 1450 * scale + version
    messages = [{"id": f"m{n}", "role": "assistant", "content": TEXT} for n in range(count)]
    patches = [
        {"patch": {"ops": [{"op": "set", "path": ["n"], "value": n}]}, "source": "loop"}
        for n in range(count)
    ]
    thread = {"id": "t", "messages": messages, "state": {}, "patches": patches, "_version": version}
    staged = path.with_suffix(".tmp")
    staged.write_text(json.dumps(thread, indent=2))
    staged.replace(path)


SHAPES = {
    "An object with 100,000 keys": many_keys,
    "A 10 MB state": large_state,
    "One reply in 100,000 deltas": streamed_reply,
    "100,000 messages": many_messages,
    "1,000 threads in one file": threads_in_one_file,
    "1,000 threads in one folder": threads_in_one_folder,
    "A 75 MB AHP log": agent_host_log,
    "A 100 MB transcript": transcript,
    "A 20 MB tirea file": tirea_thread,
}
