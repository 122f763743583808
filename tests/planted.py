"""Random runs in which one value travels from a known origin, among decoys.

The planted value passes through one to five links: a tool's write, a copy, a move, an equal value
under another key, text that spells JSON, a number as text or as a float, prose, a call and its
result, or one arithmetic operation. The decoys are other tools' results and writes, near misses,
the value inside longer numbers and ids, closing messages that quote it, a later tool that returns
it, and an abandoned stretch that held it.
"""

import json
import random
from typing import NamedTuple

from support import header, put, say

ORIGINS = ("tool", "tool", "tool", "user", "start", "code", "model")
_KEYS = ("total", "price", "amount", "balance", "ref", "weight", "score", "limit", "code", "net")


class Planted(NamedTuple):
    lines: list
    pointer: str
    # What the chain must end in, and at which step.
    origin: str
    step: int


def planted_run(seed):
    return _Run(random.Random(seed)).plant()


def verdict(planted, last_hop):
    """`true` or `false` for a walk that names an origin; `none` for one that stops."""
    if last_hop.origin is None:
        return "none"
    return str((last_hop.origin, last_hop.step) == (planted.origin, planted.step)).lower()


class _Run:
    def __init__(self, chance):
        self.chance, self.lines, self.state, self.messages = chance, [], {}, []
        self.count = 0
        self.start = {"currency": "EUR", "retries": 0, "open": True}

    def name(self):
        self.count += 1
        return f"{self.chance.choice(_KEYS)}_{self.count}"

    def number(self):
        chance = self.chance
        return chance.choice([chance.randrange(101, 99_999), chance.randrange(1001, 999_999) / 100])

    def identifier(self):
        return f"{self.chance.choice(['ORD', 'inv', 'tk'])}-{self.chance.randrange(1000, 999_999)}"

    def write(self, value, **keys):
        self.lines.append(put(f"/{(key := self.name())}", value, **keys))
        self.state[key] = value
        return f"/{key}"

    def say(self, role, text, **keys):
        self.lines.append(say(role, text, **keys))
        self.messages.append({"role": role, "content": text, **keys})

    def exchange(self, arguments, result):
        call_id, tool = (
            f"c{self.name()}",
            self.chance.choice(["fetch", "search", "lookup", "quote"]),
        )
        self.say(
            "assistant", "", tool_calls=[{"id": call_id, "name": tool, "arguments": arguments}]
        )
        self.say(
            "tool", result if type(result) is str else json.dumps(result), tool_call_id=call_id
        )
        return call_id

    def record(self, value):
        """A result that has the value among others, as JSON or as prose."""
        chance = self.chance
        if chance.random() < 0.25:
            shown = f"{value:,}" if type(value) is not str and chance.random() < 0.5 else value
            return f"Found {chance.randrange(2, 40)} rows. The best has {shown}, as of today."
        fields = {self.name(): self.number() for _ in range(chance.randrange(4))}
        fields |= {"ok": True, "page": 1, "count": chance.randrange(30), self.name(): value}
        return chance.choice([fields, {"data": [fields]}])

    def near_miss(self, value):
        if type(value) is str:
            return self.chance.choice([f"{value}7", f"X{value}", value[:-1]])
        digits = int(value)
        options = [value + 1, float(f"{digits}.503"), int(f"1{digits}3"), f"id-{digits}"]
        return self.chance.choice(options)

    def noise(self, value):
        chance = self.chance
        for _ in range(chance.randrange(4)):
            other = chance.choice([self.number(), self.identifier(), self.near_miss(value), 0, 1])
            match chance.randrange(4):
                case 0:
                    self.write(other)
                case 1:
                    self.say(chance.choice(["user", "assistant"]), f"What about {other} then?")
                case _:
                    call_id = self.exchange({"query": self.identifier()}, self.record(other))
                    if chance.random() < 0.5:
                        self.write(other, tool_call_id=call_id)

    def abandoned(self, value):
        target, state, messages = len(self.lines), dict(self.state), list(self.messages)
        self.exchange({}, self.record(value))
        self.state, self.messages = state, messages
        restore = {"type": "restore", "to": target, "state": self.start | state}
        self.lines.append(restore | {"messages": list(messages)})

    def plant(self):
        chance, origin = self.chance, self.chance.choice(ORIGINS)
        value = self.identifier() if chance.random() < 0.3 else self.number()
        if origin == "start":
            self.start["given"] = value
        self.say("user", "Please settle this.")
        self.noise(value)
        if chance.random() < 0.15:
            self.abandoned(value)
        step, pointer = self.originate(origin, value)
        for _ in range(chance.randint(1, 5)):
            self.noise(value)
            value, pointer = self.link(value, pointer)
        self.say("assistant", f"All done: it comes to {value}.")
        self.exchange({}, self.record(value))
        return Planted([header("t", self.start), *self.lines], pointer, origin, step)

    def originate(self, origin, value):
        keys = {}
        match origin:
            case "start":
                return 0, "/given"
            case "code":
                return len(self.lines) + 1, self.write(value)
            case "user":
                self.say("user", f"Use {value} for it, please.")
                step = len(self.lines)
            case "model":
                call_id = self.exchange({self.name(): value}, {"ok": True})
                step = len(self.lines) - 1
            case _:
                call_id = self.exchange({"query": self.identifier()}, self.record(value))
                step = len(self.lines)
        if origin != "user" and self.chance.random() < 0.5:
            keys["tool_call_id"] = call_id
        return step, self.write(value, **keys)

    def link(self, value, pointer):
        chance, is_number = self.chance, type(value) is not str
        kinds = [
            "copy",
            "move",
            "equal",
            "json",
            "echo",
            *["respelled", "sum", "times"] * is_number,
        ]
        match kind := chance.choice(kinds):
            case "copy" | "move" if pointer.count("/") == 1:
                op = {"op": kind, "from": pointer, "path": f"/{self.name()}"}
                self.lines.append({"type": "patch", "ops": [op]})
                return value, op["path"]
            case "json":
                return value, self.write(json.dumps({"v": value, "n": 1})) + "/v"
            case "echo":
                call_id = self.exchange({"v": value}, {"accepted": value})
                return value, self.write(value, tool_call_id=call_id)
            case "respelled":
                return value, self.write(chance.choice([str(value), float(value)]))
            case "sum":
                fee = chance.randrange(2, 40)
                self.write(fee)
                value = round(value + chance.choice([fee, -fee]), 2)
            case "times":
                factor = chance.choice([100, chance.randrange(2, 9)])
                self.exchange({}, {"quantity": factor} if factor != 100 else {"ok": True})
                value = round(value * factor, 2)
        return value, self.write(value)
