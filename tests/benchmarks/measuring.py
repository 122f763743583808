"""Timing, and printing results as rows of a Markdown table."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def percentile(samples, share):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * share))]


def peak_megabytes():
    # getrusage would count what the parent had before this process was started.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def in_own_process(module, function, *arguments, cache=None):
    """Memory peaks and collector state must not carry over from one measure to the next.

    Nor must an index: the cache is empty, unless `cache` names a folder to keep it in.
    """
    code = f"import json, {module}; print(json.dumps({module}.{function}(*{list(arguments)!r})))"
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"XDG_CACHE_HOME": str(cache or empty)}
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=HERE, env=env, stdout=subprocess.PIPE, check=True
        )
    return json.loads(done.stdout.splitlines()[-1])


def command_cost(*arguments):
    """The CPU time and peak megabytes of a whole command. Call it through `in_own_process`."""
    command = [sys.executable, "-m", "unspool_tui", *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6


def heading(*names):
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def against_target(name, measured, ratio, target, unit):
    verdict = "met" if ratio <= target else "**missed**"
    row(name, measured, f"{ratio:.3g}{unit}", f"{target:.3g}{unit}", verdict)


def targets_heading():
    heading("Measure", "Measured", "Ratio", "At most", "")


def ms(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
