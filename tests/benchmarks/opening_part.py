"""What it costs to open a log, a folder or a database, for the first time and again."""

import contextlib
import importlib
import io
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from engine_part import floor_of, index_beside_floor
from measuring import (
    against_target,
    cpu_seconds,
    in_own_process,
    ms,
    peak_megabytes,
    percentile,
    targets_heading,
)
from workload import lines, main_log, nested_lines

import unspool
from unspool.workspace.registry import all_formats

SESSIONS = 2000
# Together these take about as long as the first run, so that both span as much of the drift.
REPEATS = 9
# Of the main workload, this many steps make 89 MB.
STEPS_BEFORE_THE_RECORDER = 442_000


def run(folder, steps, seed):
    from databases import database_rows
    from transcripts import rewinds_rows

    targets_heading()
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        for nested in (False, True):
            _long_log_rows(main_log(folder, steps, seed, nested=nested), scratch, steps, nested)
        _folder_rows(_sessions(folder), scratch)
        rewinds_rows(scratch)
        short, long = in_own_process("opening_part", "blame_times", name)
        label = "Text blame of a growing object, 20,000 steps against 2,000"
        against_target(label, f"{ms(long)} against {ms(short)}", long / short, 12, "×")
        _recorder_rows(main_log(folder, steps, seed), scratch)
        database_rows(scratch)


def _long_log_rows(source, scratch, steps, nested):
    path, size = shutil.copy(source, scratch), source.stat().st_size / 1e6

    def measure(function):
        return in_own_process("opening_part", function, path, cache=scratch)

    def time_row(label, got, target):
        measured = f"{ms(got['seconds'])}; the floor is {ms(got['floor'])}"
        against_target(label, measured, got["seconds"] / got["floor"], target, " floors")

    def memory_row(label, peak, target):
        against_target(label, f"{peak:.0f} MB", peak / size, target, "× the file")

    name, first = "Nested" if nested else "Flat", measure("first_opening")
    time_row(f"{name} log of {steps:,} steps, {size:.0f} MB: first index, written", first, 6)
    memory_row(f"{name}: its peak memory", first["peak"], 2)
    label = f"{name}: jump p99 through the Python API, with the collector on"
    against_target(label, ms(first["jump"]), first["jump"] / first["floor"], 0.01, " floors")
    unchanged = measure("later_opening")
    time_row(f"{name}: a later opening, to its last frame", unchanged, 0.3)
    with open(path, "a") as file:
        file.writelines((nested_lines if nested else lines)(steps // 100, 2, steps))
    grown = measure("later_opening")
    assert (unchanged["steps"], grown["steps"]) == (steps, steps + steps // 100)
    time_row(f"{name}: the same after 1% was appended", grown, 0.5)
    memory_row(f"{name}: peak memory then", max(unchanged["peak"], grown["peak"]), 0.5)
    Path(path).unlink()


def first_opening(path):
    workspace, floor, seconds = index_beside_floor(Path(path))
    timeline, peak = workspace.catalog.choose(None), peak_megabytes()
    steps = random.Random(1).choices(range(timeline.last_step), k=500)
    jumps = [cpu_seconds(lambda at=at: timeline.at(at)) for at in steps]
    spread = {"median_jump": percentile(jumps, 0.5), "jump": percentile(jumps, 0.99)}
    return {"floor": floor, "seconds": seconds, "peak": peak, **spread}


def later_opening(path):
    _start_up()
    frames, floor = [], floor_of(path)
    seconds = cpu_seconds(lambda: frames.append(unspool.open(path).timeline().at("end")))
    return {"floor": floor, "seconds": seconds, "peak": peak_megabytes(), "steps": frames[0].step}


def _start_up():
    list(all_formats())
    for module in ("workspace.log", "workspace.disk_index", "recording.recorder"):
        importlib.import_module(f"unspool.{module}")


def _sessions(folder):
    """Scripted sessions of one to five turns, in twelve projects."""
    from transcripts import session_lines

    root = folder / f"sessions-{SESSIONS}"
    if not root.exists():
        staged = Path(tempfile.mkdtemp(dir=folder))
        for number in range(SESSIONS):
            records = list(session_lines(number, 1 + number % 5))
            path = staged / f"project-{number % 12}" / f"{records[-1]['sessionId']}.jsonl"
            path.parent.mkdir(exist_ok=True)
            path.write_text("".join(json.dumps(each) + "\n" for each in records))
        staged.rename(root)
    return root


def _folder_rows(root, scratch):
    # Installing compiles the table of prices, which takes over 100 MB. Here it is not yet.
    subprocess.run([sys.executable, "-c", "import genai_prices.data"], check=True)
    first, *repeats = (
        in_own_process("measuring", "command_cost", "threads", str(root), cache=scratch)
        for _ in range(1 + REPEATS)
    )
    seconds, peaks = zip(*repeats, strict=True)
    again = statistics.mean(seconds), max(peaks)
    size = sum(each.stat().st_size for each in root.rglob("*.jsonl")) / 1e6
    name = f"`threads` on {SESSIONS:,} Claude Code sessions, {size:.0f} MB: peak memory"
    peak = max(first[1], again[1])
    against_target(name, f"{first[1]:.0f} MB, then {again[1]:.0f} MB", peak, 150, " MB")
    times = f"{ms(again[0])} against {ms(first[0])}"
    name = f"The same command repeated, with start-up; mean of {REPEATS}"
    against_target(name, times, again[0] / first[0], 0.1, "×")


def blame_times(scratch):
    """The command without start-up, on an object that gains a key at each step; best of three."""
    from unspool_tui.cli.inquiry import blame

    paths = {steps: Path(scratch, f"growing-{steps}.jsonl") for steps in (2000, 20_000)}
    for steps, path in paths.items():
        with unspool.Recorder(path, state={"seen": {}}) as recorder:
            for step in range(steps):
                recorder.patch([{"op": "add", "path": f"/seen/k{step}", "value": {"n": step}}])

    def seconds(steps, path):
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            took = cpu_seconds(lambda: blame.main([str(path), "/seen"], standalone_mode=False))
        assert shown.getvalue().count("\n") == steps
        return took

    rounds = [[seconds(*each) for each in paths.items()] for _ in range(3)]
    return [min(column) for column in zip(*rounds, strict=True)]


def _recorder_rows(source, scratch):
    path, state = scratch / "recorded.jsonl", {"text": "", "window": []}
    with unspool.Recorder(path, state=state) as recorder:
        for step in range(2000):
            state["text"] += f"Line {step} of a growing transcript. "
            state["window"] = [*state["window"][-199:], {"n": step, "text": f"item {step}"}]
            recorder.state(state)
    assert unspool.open(path).timeline().at("end").state == state
    size = path.stat().st_size / 1e6
    name = "Recording 2,000 steps of a growing string and a sliding window of 200 items"
    against_target(name, f"{size:.2f} MB", size, 1.5, " MB")
    with source.open() as whole, (path := scratch / "existing.jsonl").open("w") as start:
        start.writelines(islice(whole, STEPS_BEFORE_THE_RECORDER))
    size = path.stat().st_size / 1e6
    scan, opening = in_own_process("opening_part", "recorder_times", str(path))
    name = f"`Recorder()` on an existing {size:.0f} MB log, against reading all of it"
    against_target(name, f"{ms(opening)} against {ms(scan)}", opening / scan, 0.1, "×")


def recorder_times(path):
    """The slowest of: a new thread, going on in the log's own, and starting that anew."""
    _start_up()
    openings = [
        cpu_seconds(lambda given=given: unspool.Recorder(path, *given).close())
        for given in (("long", {"n": 0}), ("long",), ("another", {"n": 0}))
    ]
    return cpu_seconds(lambda: unspool.open(path)), max(openings)
