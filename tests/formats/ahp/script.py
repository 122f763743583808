"""Writes the log of a scripted client and host."""

from datetime import UTC, datetime, timedelta

import unspool
from support import write_lines

ROOT, SESSION, CHAT = "ahp-root://", "ahp-session:/s", "ahp-chat:/main"
EVERYTHING = {"multipleChats": {"fork": True, "sideChat": True}, "multipleWorkingDirectories": {}}
START = datetime(2026, 9, 1, 10, tzinfo=UTC)


def prompt(text, kind="user", **more):
    return {"text": text, "origin": {"kind": kind}, **more}


def turn(turn_id, text, reply, **more):
    parts = [{"kind": "markdown", "id": f"{turn_id}-text", "content": reply}]
    said = {"message": prompt(text), "responseParts": parts}
    return {"id": turn_id, **said, "state": "complete", **more}


def summary(uri, **more):
    return {"resource": uri, "title": "", "status": 1, "modifiedAt": "never", **more}


def chat_state(uri=CHAT, **more):
    return {**summary(uri), "turns": [], **more}


def session_state(**more):
    basics = {"provider": "demo", "title": "", "status": 1, "lifecycle": "ready"}
    return {**basics, "activeClients": [], "chats": [summary(CHAT)], "defaultChat": CHAT, **more}


class Script:
    """Each line is 10 ms after the one before, unless `wait` says more."""

    def __init__(self, connection="c1", prefix="chat"):
        self.lines, self.connection, self.prefix = [], connection, prefix
        self.seq = self.request_id = 0
        self.now = START

    @property
    def time(self):
        return self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def wait(self, milliseconds):
        self.now += timedelta(milliseconds=milliseconds)

    def line(self, direction, **message):
        self.wait(10)
        log = {"ts": self.time, "dir": direction, "connectionId": self.connection}
        self.lines.append({"jsonrpc": "2.0", **message, "_ahpLog": {**log, "transport": "local"}})
        return self.lines[-1]

    def ask(self, method, channel=ROOT, **params):
        self.request_id += 1
        self.line("c2s", id=self.request_id, method=method, params={"channel": channel, **params})

    def answer(self, result=None):
        return self.line("s2c", id=self.request_id, result=result)

    def snapshot(self, channel, state, seq=None):
        return {"resource": channel, "state": state, "fromSeq": self.seq if seq is None else seq}

    def initialize(self, version="0.8.0", capabilities=EVERYTHING):
        self.ask("initialize", protocolVersions=[version], clientId="editor")
        root = {"agents": [{"provider": "demo", "models": [], "capabilities": capabilities}]}
        snapshots = [self.snapshot(ROOT, root)]
        self.answer({"protocolVersion": version, "serverSeq": self.seq, "snapshots": snapshots})

    def subscribe(self, channel, state):
        self.ask("subscribe", channel)
        return self.answer({"snapshot": self.snapshot(channel, state)})

    def envelope(self, channel, kind, /, **fields):
        self.seq += 1
        kind = kind if "/" in kind else f"{self.prefix}/{kind}"
        return {"channel": channel, "action": {"type": kind, **fields}, "serverSeq": self.seq}

    def send(self, envelope):
        return self.line("s2c", method="action", params=envelope)

    def act(self, channel, kind, /, **fields):
        return self.send(self.envelope(channel, kind, **fields))

    def start(self, turn_id, text, chat=CHAT):
        self.act(chat, "turnStarted", turnId=turn_id, startedAt=self.time, message=prompt(text))

    def write(self, turn_id, *pieces, chat=CHAT, kind="markdown"):
        part = f"part-{self.seq}"
        self.act(
            chat, "responsePart", turnId=turn_id, part={"kind": kind, "id": part, "content": ""}
        )
        for piece in pieces:
            action = "delta" if kind == "markdown" else kind
            self.act(chat, action, turnId=turn_id, partId=part, content=piece)
        return part

    def call(self, turn_id, call_id, tool, arguments="{}", chat=CHAT, **ready):
        named = {"turnId": turn_id, "toolCallId": call_id}
        self.act(chat, "toolCallStart", **named, toolName=tool, displayName=tool)
        ready = {"invocationMessage": tool, "confirmed": "not-needed", **ready}
        ready = {key: value for key, value in ready.items() if value is not None}
        self.act(chat, "toolCallReady", **named, toolInput=arguments, **ready)

    def result(self, turn_id, call_id, text, chat=CHAT, **more):
        content = [{"type": "text", "text": text}]
        result = {"success": True, "pastTenseMessage": "Done", "content": content, **more}
        self.act(chat, "toolCallComplete", turnId=turn_id, toolCallId=call_id, result=result)

    def finish(self, turn_id, chat=CHAT):
        self.act(chat, "turnComplete", turnId=turn_id, duration=1500)

    def exchange(self, turn_id, text, reply, chat=CHAT):
        self.start(turn_id, text, chat)
        self.write(turn_id, reply, chat=chat)
        self.finish(turn_id, chat)

    def open(self, folder):
        return unspool.open(write_lines(folder / "ahp-log.jsonl", self.lines))


def connected(version="0.8.0", capabilities=EVERYTHING, chat=None, **session):
    """A script that has got as far as an empty chat. With no version, it lacks `initialize`."""
    script = Script()
    if version:
        script.initialize(version, capabilities)
    script.subscribe(SESSION, session_state(**session))
    script.subscribe(CHAT, chat or chat_state())
    return script


def said(frame):
    return [(message.role, message.content) for message in frame.messages]


def summaries(timeline):
    return [step.summary for step in timeline.steps()]
