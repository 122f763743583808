"""Whether other shapes of log cost more than their size, at full size and at a tenth of it."""

import random
import shutil
import statistics
from pathlib import Path

from measuring import cpu_seconds, heading, in_own_process, ms, peak_megabytes, row
from shapes import SHAPES, tirea_thread

import unspool
from unspool.workspace.registry import all_formats
from unspool.workspace.workspace import Workspace

_ROUNDS = 3


def measure(path, seed):
    list(all_formats())
    unspool.open  # noqa: B018 (imports are not part of any shape's cost)
    logs, before = [], peak_megabytes()
    opening = cpu_seconds(lambda: logs.append(unspool.open(path)))
    timeline = max(logs[0].timelines.values(), key=lambda each: each.last_step)
    assert not logs[0].problems, logs[0].problems[0]
    steps = random.Random(seed).choices(range(timeline.last_step), k=30)
    jump = statistics.median(cpu_seconds(lambda at=at: timeline.at(at)) for at in steps)
    return opening, jump, peak_megabytes() - before


def measure_rewrites(path, scale):
    workspace, costs = Workspace(follow=True), []
    workspace.add(Path(path))
    workspace.run()
    for version in range(1, 6):
        tirea_thread(Path(path), scale, version)
        workspace.look(thorough=True)
        costs.append(cpu_seconds(workspace.run))
    workspace.close()
    return statistics.median(costs)


def _size(path):
    return sum(each.stat().st_size for each in (path.iterdir() if path.is_dir() else [path])) / 1e6


def run(folder, steps, seed):
    heading(
        "Shape at 10×",
        "MB",
        "Open, 1×",
        "Open, 10×",
        "Growth",
        "Jump, 1× and 10×",
        "Memory MB, 1× and 10×",
    )
    scratch = folder / "shapes"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    for name, write in SHAPES.items():
        paths = [scratch / f"{write.__name__}-{scale}.json" for scale in (1, 10)]
        for path, scale in zip(paths, (1, 10), strict=True):
            write(path, scale)
        rounds = [
            [in_own_process("shapes_part", "measure", str(path), seed) for path in paths]
            for _ in range(_ROUNDS)
        ]
        small, large = (min(results) for results in zip(*rounds, strict=True))
        jumps, memory = f"{ms(small[1])}, {ms(large[1])}", f"{small[2]:.0f}, {large[2]:.0f}"
        row(
            name,
            f"{_size(paths[1]):.0f}",
            ms(small[0]),
            ms(large[0]),
            f"{large[0] / small[0]:.1f}×",
            jumps,
            memory,
        )
    small, large = (
        in_own_process("shapes_part", "measure_rewrites", str(path), scale)
        for path, scale in zip(paths, (1, 10), strict=True)
    )
    row(
        "Each rewrite of it, while followed",
        "",
        ms(small),
        ms(large),
        f"{large / small:.1f}×",
        "",
        "",
    )
    shutil.rmtree(scratch)
