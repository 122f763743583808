"""The main workload: patches of about 200 bytes on 3,000 keys and one growing list."""

import json
import random

KEYS = 3000
# One step in ten appends, so that a million steps make a list of 100,000.
APPEND_EVERY = 10
RARE_WORD = "zanzibar"
_WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath", "islet", "jetty")


def lines(steps, seed, first=0):
    chance = random.Random(seed)
    if not first:
        state = {"values": {f"key{number:04}": 0 for number in range(KEYS)}, "list": []}
        yield _line({"unspool": 1, "type": "thread", "id": "long", "state": state})
    for step in range(first, first + steps):
        ops = [_replacement(chance) for _ in range(chance.randint(1, 3))]
        if step % APPEND_EVERY == 0:
            text = RARE_WORD if step % 50_000 == 25_000 else chance.choice(_WORDS)
            ops[0] = {"op": "add", "path": "/list/-", "value": {"n": step, "text": text}}
        time = round(1777885200 + step * 0.05, 2)
        yield _line({"type": "patch", "time": time, "source": f"tool{step % 17}", "ops": ops})


def nested_lines(steps, seed, first=0):
    """The second main workload: the keys are objects, a counter runs, and the items are long."""
    chance = random.Random(seed)
    cells = {f"k{number}": {"v": 0, "label": chance.choice(_WORDS)} for number in range(KEYS)}
    if not first:
        state = {"cells": cells, "counter": 0, "list": []}
        yield _line({"unspool": 1, "type": "thread", "id": "long", "state": state})
    for step in range(first, first + steps):
        ops = [_replacement(chance) | {"path": f"/cells/k{chance.randrange(KEYS)}/v"}]
        ops.append({"op": "replace", "path": "/counter", "value": step})
        if step % APPEND_EVERY == 0:
            words = [RARE_WORD] * (step % 50_000 == 25_000) + chance.choices(_WORDS, k=40)
            message = {"role": "assistant", "content": " ".join(words), "meta": {"n": step}}
            ops.append({"op": "add", "path": "/list/-", "value": message})
        time = round(1777885200 + step * 0.05, 2)
        yield _line({"type": "patch", "time": time, "source": f"tool{step % 17}", "ops": ops})


def _replacement(chance):
    kind = chance.random()
    value = chance.randrange(10**6) if kind < 0.5 else " ".join(chance.choices(_WORDS, k=5))
    return {"op": "replace", "path": f"/values/key{chance.randrange(KEYS):04}", "value": value}


def _line(record):
    return json.dumps(record, separators=(",", ":")) + "\n"


def main_log(folder, steps, seed, *, nested=False):
    path = folder / f"{'nested' if nested else 'main'}-{steps}-{seed}.jsonl"
    if not path.exists():
        with path.with_suffix(".tmp").open("w") as file:
            file.writelines((nested_lines if nested else lines)(steps, seed))
        path.with_suffix(".tmp").rename(path)
    return path
