"""Mutated fixtures and queries give a result or an UnspoolError, and show no bug in a format.

UNSPOOL_FUZZ_ROUNDS sets how many mutations each format gets.
"""

import contextlib
import json
import os
import random

import pytest

import unspool
from histories import paths_in
from support import FIXTURES
from unspool.adapter.testing import no_format_bugs
from unspool.analysis.blame import changes_of
from unspool.analysis.compare import Comparison
from unspool.analysis.findings import findings_as_problems
from unspool.analysis.query import parse_query
from unspool.analysis.search import Search
from unspool.analysis.why.causes import cause_of
from unspool.branching.fork import ForkRequest, fork_targets, plan_fork
from unspool.formats import FORMAT_NAMES
from unspool_tui.cli import run

ROUNDS = int(os.environ.get("UNSPOOL_FUZZ_ROUNDS", "40"))
ODD_VALUES = [
    None,
    True,
    -1,
    2**70,
    10**400,
    1.5,
    float("nan"),
    "",
    "x",
    "\ud800\x1b",
    [],
    [None],
    {},
    {"a": []},
]


def mutate_bytes(data, chance):
    at, other = chance.randrange(len(data)), chance.randrange(len(data))
    return chance.choice(
        [
            data[:at],
            data[at:],
            data[:at] + data[other:],
            data[:at] + chance.randbytes(3) + data[at + 3 :],
            b"\n".join(chance.sample(lines := data.split(b"\n"), len(lines))),
        ]
    )


def mutate_values(data, chance):
    try:
        records, indent = [json.loads(data)], 1
    except ValueError:
        records, indent = [], None
        for line in data.split(b"\n"):
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
    for _ in range(chance.randint(1, 4)) if records else ():
        holder, key = records, chance.randrange(len(records))
        for token in chance.choice(list(paths_in(records[key]))):
            holder = holder[key]
            key = int(token) if isinstance(holder, list) else token
        if holder is not records and chance.random() < 0.3:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(chance.choice(ODD_VALUES)))
    text = "".join(json.dumps(record, indent=indent) + "\n" for record in records)
    return text.encode() or mutate_bytes(data, chance)


def use_everything(path, chance):
    log = unspool.open(path)
    assert all(problem.file and problem.message for problem in log.problems)
    for timeline in list(log.timelines.values())[:4]:
        history, at = timeline.history, chance.randint(0, timeline.last_step)
        findings_as_problems(timeline)
        Search(history, parse_query("-a -tool:x -actor:y -changed:/*")).run()
        assert Comparison(timeline, timeline).run().diverged_at() is None
        for change in changes_of(history, ()):
            cause_of(timeline, change.step)
        for command in ("log", "messages", "status"):
            assert run([command, str(path), "--thread", timeline.id]) in (0, 2)
        with contextlib.suppress(unspool.UnspoolError):
            timeline.at(at).checkpoint().to_json()
        with contextlib.suppress(unspool.UnspoolError):
            request = ForkRequest(at, to=chance.choice(fork_targets(timeline)).name)
            plan_fork(timeline, request, log.timelines.values()).save(remember=False)
    assert run(["threads", str(path)]) == 0


@pytest.mark.parametrize("name", FORMAT_NAMES)
@pytest.mark.thorough
def test_mutated_logs(name, tmp_path):
    files = sorted(path for path in (FIXTURES / name).rglob("*") if path.is_file())
    opened = 0
    for number in range(ROUNDS):
        chance = random.Random(f"{name} {number}")
        source = chance.choice(files)
        mutate = mutate_values if number % 3 and source.suffix != ".sqlite" else mutate_bytes
        (tmp_path / str(number)).mkdir()
        path = tmp_path / str(number) / source.name
        path.write_bytes(mutate(source.read_bytes(), chance))
        with no_format_bugs(), contextlib.suppress(unspool.UnspoolError):
            use_everything(path, chance)
            opened += 1
    assert opened


def test_mutated_queries():
    history = unspool.open(FIXTURES / "unspool" / "trip.jsonl").timeline().history
    pieces = [
        "/budget",
        "/*",
        "changed:",
        "kind:",
        "tool:",
        "patch",
        "error",
        "-",
        " ",
        " ",
        '"',
        "'",
        "\\",
    ]
    pieces += [
        ">",
        "=",
        "!=",
        "~",
        "~1",
        "1",
        "1e999",
        "9" * 5000,
        "[",
        "{}",
        "null",
        "*",
        "\ud800",
        "İ",
        "\0",
    ]
    chance, parsed = random.Random(1), 0
    for _ in range(ROUNDS * 100):
        with contextlib.suppress(unspool.UnspoolError):
            Search(
                history, parse_query("".join(chance.choices(pieces, k=chance.randint(1, 6))))
            ).run()
            parsed += 1
    assert parsed > ROUNDS * 10
