"""How often `why` finds a planted origin, and how long a chain through the main workload takes."""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from engine_part import index_beside_floor
from measuring import HERE, against_target, cpu_seconds, in_own_process, ms, row, targets_heading
from workload import lines

import unspool

sys.path.append(str(HERE.parent))

from planted import planted_run, verdict
from support import call, put, say, write_lines

RUNS = 2000
# The tests, and the work on `why` itself, use the seeds below this one.
FIRST_SEED = 100_000


def chained_log(folder, steps, seed):
    """The main workload, with a value that moves on at each sixth of it."""
    path = folder / f"chained-{steps}-{seed}.jsonl"
    copy = {"type": "patch", "ops": [{"op": "copy", "from": "/b", "path": "/c"}]}
    result = say("tool", '{"total": 7654321.5}', tool_call_id="c")
    links = [
        [call("c", "get_order"), result, put("/a", 7654321.5, tool_call_id="c")],
        [put("/b", 7654321.5)],
        [copy],
        [put("/d", "7654321.5")],
        [put("/e", 7654321.5)],
    ]
    if not path.exists():
        with path.open("w") as file:
            for number, line in enumerate(lines(steps, seed), 1):
                file.write(line)
                if links and number % (steps // 6) == 0:
                    file.writelines(json.dumps(each) + "\n" for each in links.pop(0))
    return path


def measure(path):
    workspace, floor, _ = index_beside_floor(Path(path))
    timeline, hops = workspace.catalog.choose(None), []
    seconds = cpu_seconds(lambda: hops.extend(unspool.why(timeline, "/e")))
    assert hops[-1].origin == "tool"
    return floor, seconds, len(hops) - 1


def run(folder, steps, seed):
    verdicts = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(FIRST_SEED, FIRST_SEED + RUNS):
            planted = planted_run(number)
            with unspool.open(write_lines(Path(scratch, "run.jsonl"), planted.lines)) as log:
                verdicts[verdict(planted, unspool.why(log.timeline(), planted.pointer)[-1])] += 1
    targets_heading()
    true, false = (100 * verdicts[each] / RUNS for each in ("true", "false"))
    met = "met" if true >= 95 else "**missed**"
    row(
        "Ends at the true origin",
        f"{verdicts['true']:,} of {RUNS:,}",
        f"{true:.2f}%",
        "at least 95%",
        met,
    )
    against_target("Ends at a false one", f"{verdicts['false']} of {RUNS:,}", false, 1, "%")
    floor, seconds, hops = in_own_process(
        "why_part", "measure", str(chained_log(folder, steps, seed))
    )
    against_target(
        f"A chain of {hops} hops, {steps:,} steps", ms(seconds), seconds / floor, 3, " floors"
    )
