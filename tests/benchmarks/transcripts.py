"""Scripted Claude Code transcripts, and what rewinds add to the cost of opening one."""

import json
import random
from datetime import UTC, datetime, timedelta
from uuid import UUID

from measuring import against_target, cpu_seconds, in_own_process, ms, peak_megabytes

import unspool
from unspool.workspace.registry import all_formats

# This many turns come to about 28 MB.
_TURNS = 1560
_REWINDS = 200
_ROUNDS = 3
_WORDS = "the a oven loaf order price scale flour tray batch test fails returns total check".split()  # noqa: SIM905


def session_lines(seed, turns, rewinds=0):
    """The lines of one session, as objects. Its file is named after their `sessionId`.

    Of the `turns` prompts, `rewinds` go back: most by up to three turns, one in ten by up to 40.
    A seed gives the same turns however many rewinds there are.
    """
    session, chance = _Session(seed), random.Random(f"rewinds {seed}")
    going_back = set(chance.sample(range(1, turns), rewinds))
    parents = []
    for turn in range(turns):
        if turn in going_back:
            back = chance.randint(1, min(len(parents), 40 if chance.random() < 0.1 else 3))
            session.leaf = parents[-back]
            del parents[-back:]
        parents.append(session.leaf)
        yield from session.turn()


def write_session(path, seed, turns, rewinds=0):
    with path.open("w", encoding="utf-8") as file:
        for line in session_lines(seed, turns, rewinds):
            file.write(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n")
    return path


class _Session:
    def __init__(self, seed):
        self.leaf = None
        self._chance = random.Random(seed)
        self._id = self._uuid()
        self._project = f"/srv/bakery-{self._chance.randrange(12)}"
        self._time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(
            hours=self._chance.randrange(2000)
        )
        self._context_tokens = 12_000

    def turn(self):
        prompt = self._line("user", message={"role": "user", "content": self._words(25)})
        snapshot = {"messageId": prompt["uuid"], "trackedFileBackups": {}}
        yield {"type": "file-history-snapshot", "messageId": prompt["uuid"], "snapshot": snapshot}
        yield prompt
        yield self._line("attachment", attachment={"type": "task_reminder", "content": []})
        for _ in range(self._chance.randint(1, 7)):
            tool = self._chance.choice([self._bash, self._bash, self._read, self._edit])
            name, arguments, text, details = tool()
            call = {"type": "tool_use", "id": f"toolu_{self._hex()}", "name": name}
            thought = {"type": "thinking", "thinking": self._words(30), "signature": self._hex()}
            yield from self._reply([thought, {**call, "input": arguments}], "tool_use")
            block = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
            message = {"role": "user", "content": [{**block, "is_error": type(details) is str}]}
            yield self._line("user", message=message, toolUseResult=details)
        yield from self._reply([{"type": "text", "text": self._words(80)}], "end_turn")
        took = self._chance.randrange(2000, 90_000)
        yield self._line("system", subtype="turn_duration", durationMs=took)

    def _bash(self):
        arguments = {"command": f"pytest {self._path()}", "description": self._words(4)}
        output = self._code(self._chance.randint(1, 20))
        if self._chance.random() < 0.05:
            return "Bash", arguments, f"Exit code 1\n{output}", f"Error: Exit code 1\n{output}"
        return "Bash", arguments, output, {"stdout": output, "stderr": "", "interrupted": False}

    def _read(self):
        path, count = self._path(), self._chance.randint(10, 80)
        text = self._code(count)
        shown = "\n".join(f"{at}\t{row}" for at, row in enumerate(text.split("\n"), 1))
        sizes = {"numLines": count, "startLine": 1, "totalLines": count}
        details = {"type": "text", "file": {"filePath": path, "content": text, **sizes}}
        return "Read", {"file_path": path}, shown, details

    def _edit(self):
        path, old, new = self._path(), self._code(1), self._code(1)
        hunk = {"oldStart": 1, "oldLines": 1, "newStart": 1, "newLines": 1}
        details = {
            "filePath": path,
            "oldString": old,
            "newString": new,
            "originalFile": f"{old}\n{self._code(30)}\n",
            "structuredPatch": [{**hunk, "lines": [f"-{old}", f"+{new}"]}],
        }
        arguments = {"file_path": path, "old_string": old, "new_string": new}
        return "Edit", arguments, f"The file {path} has been updated.", details

    def _reply(self, blocks, stop):
        added = self._chance.randrange(100, 2000)
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": added,
            "cache_read_input_tokens": self._context_tokens,
            "output_tokens": self._chance.randrange(20, 600),
        }
        self._context_tokens = 12_000 + (self._context_tokens - 12_000 + added) % 160_000
        reply = {"id": f"msg_{self._hex()}", "role": "assistant", "model": "claude-sonnet-4-5"}
        request = f"req_{self._hex()}"
        for block in blocks:
            message = {**reply, "content": [block], "stop_reason": stop, "usage": usage}
            yield self._line("assistant", message=message, requestId=request)

    def _line(self, kind, **keys):
        parent, self.leaf = self.leaf, self._uuid()
        self._time += timedelta(milliseconds=self._chance.randrange(20, 6000))
        return {
            "parentUuid": parent,
            "isSidechain": False,
            "userType": "external",
            "cwd": self._project,
            "sessionId": self._id,
            "version": "2.1.114",
            "gitBranch": "main",
            "type": kind,
            **keys,
            "uuid": self.leaf,
            "timestamp": self._time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        }

    def _uuid(self):
        return str(UUID(int=self._chance.getrandbits(128), version=4))

    def _hex(self):
        return f"{self._chance.getrandbits(96):024x}"

    def _path(self):
        return f"{self._project}/src/part_{self._chance.randrange(60)}.py"

    def _words(self, count):
        return " ".join(self._chance.choices(_WORDS, k=count))

    def _code(self, count):
        return "\n".join(f"    {self._words(6)}" for _ in range(count))


def measure(path):
    """The CPU time and the added peak memory of opening a transcript and showing its last frame."""
    list(all_formats())
    open_log, logs, before = unspool.open, [], peak_megabytes()

    def work():
        logs.append(open_log(path))
        assert not logs[0].problems, logs[0].problems[0]
        assert logs[0].timeline().at("end").messages

    return cpu_seconds(work), peak_megabytes() - before, len(logs[0].timelines)


def rewinds_rows(folder):
    """Print two rows under `targets_heading`. Each figure is the best of three processes."""
    paths = [
        write_session(folder / f"rewinds-{count}.jsonl", 1, _TURNS, count)
        for count in (0, _REWINDS)
    ]
    rounds = [
        [in_own_process("transcripts", "measure", str(path)) for path in paths]
        for _ in range(_ROUNDS)
    ]
    plain, rewound = ([*map(min, zip(*runs, strict=True))] for runs in zip(*rounds, strict=True))
    assert (plain[2], rewound[2]) == (1, _REWINDS + 1), "every rewind must leave a branch"
    name = f"A {paths[1].stat().st_size / 1e6:.0f} MB transcript with {_REWINDS} rewinds"
    times = f"{ms(rewound[0])}; {ms(plain[0])} with none"
    against_target(f"{name}: time", times, rewound[0] / plain[0], 1.5, "×")
    sizes = f"{rewound[1]:.0f} MB; {plain[1]:.0f} MB with none"
    against_target(f"{name}: peak memory", sizes, rewound[1] / plain[1], 1.5, "×")
