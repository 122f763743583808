"""Seeded random histories, and their states by plain replay with jsonpatch."""

import copy
import random

import jsonpatch
import jsonpointer

from support import header, patch, say, write_lines
from unspool.formats.unspool_log import UnspoolLog
from unspool.values import editor

KEYS = ["a", "b", "c", "0", "1", "a/b~c", ""]
SCALARS = [0, 1, 1.0, True, False, None, "x", "1", 2, 7, 2.5, 2**70]
MISSING = object()


def small_keyframes(monkeypatch, interval):
    """So that short histories cross many keyframes and share their growing lists."""
    monkeypatch.setattr(UnspoolLog, "keyframe_interval", interval)
    monkeypatch.setattr(editor, "GROWING_LIST_LENGTH", 2)


def random_value(chance, depth=2):
    roll = chance.random()
    if depth == 0 or roll < 0.5:
        return chance.choice(SCALARS)
    if roll < 0.75:
        return [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return {chance.choice(KEYS): random_value(chance, depth - 1) for _ in range(3)}


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, str(key)))


def pointer(path):
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def value_at(value, path):
    for key in path:
        if isinstance(value, list) and key.isdigit() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            return MISSING
    return value


def random_op(chance, state):
    paths = list(paths_in(state))
    containers = [path for path in paths if isinstance(value_at(state, path), dict | list)]
    parent = chance.choice(containers)
    inside = value_at(state, parent)
    places = ["-", "-", *map(str, range(len(inside) + 1))] if isinstance(inside, list) else KEYS
    new, old = pointer((*parent, chance.choice(places))), chance.choice(paths[1:] or [("a",)])
    crowded = len(paths) > 60
    name = chance.choice(["remove"] if crowded else ["add"] * 4 + ["replace"] * 3 + _RARER_OPS)
    if name in ("move", "copy"):
        # jsonpatch lets an array's item move into itself, which RFC 6902 forbids.
        name = "copy" if (new + "/").startswith(pointer(old) + "/") else name
        return {"op": name, "from": pointer(old), "path": new}
    if name == "fail":
        return {"op": "replace", "path": "/no/such", "value": 1}
    if name == "rewrite":
        same = value_at(state, old)
        return {"op": "replace", "path": pointer(old), "value": None if same is MISSING else same}
    return {
        "op": name,
        "path": new if name == "add" else pointer(old),
        "value": random_value(chance),
    }


_RARER_OPS = ["remove", "move", "copy", "test", "rewrite", "fail"]


def _applied(state, ops):
    try:
        return jsonpatch.apply_patch(state, copy.deepcopy(ops))
    except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException):
        return MISSING


def random_history(path, seed, steps=120):
    """Writes a log. Returns the state after each step, and the steps whose patch fails."""
    chance = random.Random(seed)
    states, failed = [{"a": [1, 2, 3], "b": {"c": []}}], set()
    lines = [header(state=states[0])]
    for step in range(1, steps + 1):
        state, roll = states[-1], chance.random()
        if roll < 0.04:
            state = chance.choice(states)
            kind = chance.choice(["snapshot", "restore"])
            lines.append({"type": kind, "state": state, "messages": []})
        elif roll < 0.1:
            lines.append(say("user", f"message {step}"))
        else:
            ops, trial = [], state
            for _ in range(chance.randint(1, 3)):
                ops.append(copy.deepcopy(random_op(chance, trial)))
                trial = trial if (after := _applied(trial, ops[-1:])) is MISSING else after
            lines.append(patch(*ops))
            if (state := _applied(state, ops)) is MISSING:
                state = states[-1]
                failed.add(step)
        states.append(state)
    write_lines(path, lines)
    return states, failed
