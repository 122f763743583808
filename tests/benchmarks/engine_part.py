"""Indexing, seeking, blame, search, memory and the recorder, in CPU time."""

import gc
import json
import os
import random
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

import orjson
from measuring import (
    against_target,
    cpu_seconds,
    in_own_process,
    ms,
    peak_megabytes,
    percentile,
    targets_heading,
)
from workload import KEYS, RARE_WORD, main_log

import unspool
from unspool.analysis.blame import changes_of
from unspool.analysis.compare import Comparison
from unspool.analysis.query import parse_query
from unspool.analysis.search import Search
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.slices import collector_paused
from unspool.workspace.workspace import Workspace


def index_beside_floor(path):
    """What `unspool.open` does, in turns with the floor, because the machine's speed drifts."""
    workspace, floor, index = Workspace(), 0.0, 0.0
    workspace.add(path)
    with open(path, "rb") as file, collector_paused():
        while workspace.busy:
            index += cpu_seconds(lambda: [workspace.work() for _ in range(30)])
            floor += cpu_seconds(lambda: _parse(islice(file, 5000)))
        floor += cpu_seconds(lambda: _parse(file))
        # The collection that falls due as soon as the collector is back on.
        index += cpu_seconds(lambda: gc.collect(0))
    return workspace, floor, index


def floor_of(path):
    with open(path, "rb") as file:
        return cpu_seconds(lambda: _parse(file))


def _parse(lines):
    for line in lines:
        orjson.loads(line)


def measure(path, seed):
    workspace, floor, index = index_beside_floor(Path(path))
    timeline = workspace.catalog.choose(None)
    history, chance = timeline.history, random.Random(seed)
    jumps = [chance.randrange(history.last) for _ in range(500)]
    start = history.last * 9 // 10
    blamed = [("values", f"key{chance.randrange(KEYS):04}") for _ in range(7)]
    search = Search(history, parse_query(RARE_WORD))
    with collector_paused():
        return {
            "floor": floor,
            "index": index,
            "jump": percentile([cpu_seconds(lambda at=at: timeline.at(at)) for at in jumps], 0.99),
            "back": statistics.median(
                cpu_seconds(lambda at=at: timeline.at(at)) for at in range(start, start - 3000, -1)
            ),
            "blame": statistics.median(
                cpu_seconds(lambda at=at: list(changes_of(history, at))) for at in blamed
            ),
            "writes": len(list(changes_of(history, blamed[0]))),
            "search": cpu_seconds(search.run),
            "hits": len(search.hits),
            "peak": peak_megabytes(),
        }


def measure_fork(path):
    """A fork at nine tenths of the log, and its comparison with the origin."""
    with collector_paused(), tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder
        origin = unspool.open(path).timeline()
        edits, out = Edits(sets=[("/fixed", True)]), Path(folder, "fork.jsonl")
        request = ForkRequest(origin.last_step * 9 // 10, edits=edits, out=out)
        forking = cpu_seconds(lambda: plan_fork(origin, request).save())
        comparison = Comparison(origin, unspool.open(out).timeline())
        comparing = cpu_seconds(comparison.run)
    assert comparison.diverged_at()[0] == request.at + 1
    return forking, comparing


def measure_recorder(folder):
    ops = [{"op": "replace", "path": "/n", "value": 1}]
    plain = recorded = 0.0
    paths = [os.path.join(folder, f"{name}-{time.time_ns()}.jsonl") for name in ("plain", "rec")]
    with open(paths[0], "w") as file, unspool.Recorder(paths[1], state={"n": 0}) as rec:

        def by_hand():
            for _ in range(1000):
                file.write(json.dumps({"type": "patch", "ops": ops}) + "\n")
                file.flush()

        for _ in range(40):
            plain += cpu_seconds(by_hand)
            recorded += cpu_seconds(lambda: [rec.patch(ops) for _ in range(1000)])
    for path in paths:
        os.unlink(path)
    return plain / 40_000, recorded / 40_000


def run(folder, steps, seed):
    path, tenth = main_log(folder, steps, seed), main_log(folder, steps // 10, seed)
    got = in_own_process("engine_part", "measure", str(path), seed)
    small = in_own_process("engine_part", "measure", str(tenth), seed)
    floor, size = got["floor"], path.stat().st_size / 1e6
    print(f"{steps:,} steps, {size:.0f} MB; the floor is {ms(floor)}.\n")
    targets_heading()
    against_target("Open and fully index", ms(got["index"]), got["index"] / floor, 6, " floors")
    growth = (got["index"] / floor) / (small["index"] / small["floor"])
    per_step = f"{got['index'] / steps * 1e6:.2g} µs"
    against_target("Cost per step, against a tenth of the steps", per_step, growth, 1.3, "×")
    for name, key, share in (
        ("Jump to a random step, p99", "jump", 1 / 100),
        ("Step back by one, median", "back", 1 / 1000),
        (f"Blame of a value written {got['writes']} times", "blame", 1 / 20),
        (f"Text search of the whole log, {got['hits']} hits", "search", 1),
    ):
        against_target(name, ms(got[key]), got[key] / floor, share, " floors")
    against_target("Peak memory", f"{got['peak']:.0f} MB", got["peak"] / size, 2, "× the file")
    plain, recorded = in_own_process("engine_part", "measure_recorder", str(folder))
    label = "`Recorder.patch`, against dumps, write and flush"
    against_target(label, f"{recorded * 1e6:.2g} µs", recorded / plain, 3, "×")
    names = ("Fork at nine tenths, with its read-back", "Compare that fork with its origin")
    for name, seconds in zip(
        names, in_own_process("engine_part", "measure_fork", str(path)), strict=True
    ):
        print(f"| {name} | {ms(seconds)} | {seconds / floor:.3g} floors |  |  |")
