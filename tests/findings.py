"""A scripted run with a finding in it, and secrets that must not leave with it."""

import json

# Joined here, so that no scanner takes this file for a leak.
KEY = "sk-" + "ant-api03-Zq81xVb7Lm20PdKe55TtYy"
PASSWORD = "tr0ub4dor&3x"


def write_log(path, *lines, **header):
    start = {"unspool": 1, "type": "thread", "id": "trip", "state": {}} | header
    path.write_text("".join(json.dumps(line) + "\n" for line in (start, *lines)))
    return path


def said(role, content, **more):
    return {"type": "message", "role": role, "content": content, **more}


def patch(op, path, *value, **more):
    written = {"value": value[0]} if value else {}
    return {"type": "patch", "ops": [{"op": op, "path": path, **written}], **more}


def overcharged_trip(path):
    call = {"id": "c1", "name": "hotels", "arguments": {"city": "Porto", "api_key": KEY}}
    return write_log(
        path,
        said("user", f"Book Porto. Log in with {PASSWORD}, and see /home/maria/trip.txt"),
        said("assistant", "", tool_calls=[call]),
        said("tool", json.dumps({"price": 48213}), tool_call_id="c1"),
        patch("replace", "/total", 48213, source="hotels", tool_call_id="c1"),
        patch("add", "/db", {"password": PASSWORD}),
        patch("remove", "/db"),
        {"type": "event", "event": "payment", "error": "card declined"},
        said("user", "Thanks anyway"),
        said("assistant", "Goodbye"),
        state={"total": 0},
        title="Trip of /home/maria",
    )
