"""The debugger on a pseudo-terminal of 140 by 40, in wall time."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import watchfiles
from measuring import HERE, against_target, ms, row, targets_heading
from workload import lines, main_log

from unspool.storage.cache import trim

sys.path.append(str(HERE.parent))
from support import header, say, write_lines
from terminal import Terminal

UNSPOOL = [sys.executable, "-m", "unspool_tui"]
EMPTY_APP = [
    sys.executable,
    "-c",
    "from textual.app import App\nfrom textual.widgets import Static\n"
    "class Empty(App):\n def compose(self): yield Static('painted')\nEmpty().run()",
]
RIGHT = "\x1b[C"


def seconds_until(command, pattern):
    started = time.perf_counter()
    with Terminal(command) as terminal:
        terminal.expect(pattern)
        return time.perf_counter() - started


def starts(big, small):
    def whole_process():
        started = time.perf_counter()
        subprocess.run([*UNSPOOL, "state", small], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started

    rounds = [
        (
            seconds_until(EMPTY_APP, "painted"),
            seconds_until([*UNSPOOL, big], r"± tool"),
            whole_process(),
        )
        for _ in range(12)
    ]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def go_to(terminal, step):
    terminal.send(":")
    terminal.expect("Go to")
    terminal.send(f"{step}\r")
    terminal.expect(f"step {step:,}/")


def key_to_paint(terminal, step, presses=30):
    go_to(terminal, step)
    samples = []
    for number in range(step + 1, step + presses + 1):
        terminal.drain(random.uniform(0.04, 0.08))
        started = time.perf_counter()
        terminal.send(RIGHT)
        terminal.expect(f"step {number:,}/")
        samples.append(time.perf_counter() - started)
    return statistics.median(samples)


def held_key(terminal):
    """How long the screen takes to catch up once a key, repeating 60 times a second, is let go."""
    go_to(terminal, 1000)
    for _ in range(299):
        terminal.send(RIGHT)
        terminal.drain(1 / 60)
    started = time.perf_counter()
    terminal.send(RIGHT)
    terminal.expect("step 1,300/")
    return time.perf_counter() - started


def append_to_paint(terminal, path, last, seed):
    """In turns with the time that watchfiles, as it comes, takes just to notice an append."""
    other = path.parent / "watched" / "other.jsonl"
    other.parent.mkdir(exist_ok=True)
    other.touch()
    noticed, stop = threading.Event(), threading.Event()

    def watch():
        for _ in watchfiles.watch(other, stop_event=stop):
            noticed.set()

    threading.Thread(target=watch).start()
    terminal.send("F")
    ours, theirs = [], []
    for number, line in enumerate(lines(30, seed, last), last + 1):
        terminal.drain(random.uniform(0.15, 0.25))
        terminal.send("")
        ours.append(_after_append(path, line, lambda n=number: terminal.expect(f"step {n:,}/")))
        terminal.drain(random.uniform(0.1, 0.15))
        noticed.clear()
        theirs.append(_after_append(other, line, noticed.wait))
    stop.set()
    return statistics.median(ours), statistics.median(theirs)


def _after_append(path, line, wait):
    with path.open("a") as file:
        started = time.perf_counter()
        file.write(line)
    wait()
    return time.perf_counter() - started


def write_steadily(path, first, seed):
    """5,000 steps a second, until killed."""
    source, started = lines(10**9, seed, first), time.monotonic()
    with open(path, "a") as file:
        for tick in range(1, 6000):
            file.write("".join(islice(source, 50)))
            file.flush()
            time.sleep(max(0, started + tick / 100 - time.monotonic()))


def idle_share(terminal, seconds=20):
    def used():
        fields = Path(f"/proc/{terminal.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    terminal.drain(2)
    before = used()
    terminal.drain(seconds)
    return (used() - before) / seconds


def markdown_log(path, count):
    """Replies of 2 MB each, with headings, lists, code and tables."""
    section = (
        "## Part {0}\n\nThe **oven** runs `bake({0})`, as [the plan](plan.md) says.\n\n"
        "- flour\n- water\n\n```python\ndef bake(tray):\n    return tray * {0}\n```\n\n"
        "| tray | loaves |\n|---|---|\n| {0} | 12 |\n\n"
    )
    text = "".join(map(section.format, range(12_000)))[:2_000_000]
    replies = (say("assistant", f"# Report {number}\n\n{text}") for number in range(count))
    return write_lines(path, [header(), *replies])


def long_messages(folder):
    """The first frame, and the keys that step onto a new message, with one under the cursor."""
    one, many = (markdown_log(folder / f"markdown-{count}.jsonl", count) for count in (1, 12))
    rounds = [
        (seconds_until(EMPTY_APP, "painted"), seconds_until([*UNSPOOL, one], "flour"))
        for _ in range(11)
    ]
    with Terminal([*UNSPOOL, many]) as terminal:
        terminal.expect("/12")
        key = key_to_paint(terminal, 1, 11)
    return *(statistics.median(column) for column in zip(*rounds, strict=True)), key


def run(folder, steps, seed):
    source = main_log(folder, steps, seed)
    (folder / "followed").mkdir(exist_ok=True)
    path = Path(shutil.copy(source, folder / "followed"))
    empty, first_frame, command = starts(path, main_log(folder, 100, seed))
    trim(0)  # The keys below are to meet a first index.
    with Terminal([*UNSPOOL, path]) as terminal:
        terminal.expect("± tool")
        indexing = key_to_paint(terminal, 9)
        was_indexing = "reading" in terminal.fresh_text()
        terminal.expect(f"/{steps:,}")
        terminal.drain(1)
        pairs = [
            (key_to_paint(terminal, 9, 15), key_to_paint(terminal, steps * 9 // 10, 15))
            for _ in range(3)
        ]
        idle, late = (statistics.median(column) for column in zip(*pairs, strict=True))
        backlog = statistics.median(held_key(terminal) for _ in range(5))
        appended, watched = append_to_paint(terminal, path, steps, seed)
        resting = idle_share(terminal)
        code = (
            f"import screen_part; screen_part.write_steadily({str(path)!r}, {steps + 30}, {seed})"
        )
        with subprocess.Popen([sys.executable, "-c", code], cwd=HERE) as writer:
            terminal.drain(2)
            following = key_to_paint(terminal, 9)
            writer.kill()
    path.unlink()
    print(f"An empty Textual app paints in {ms(empty)}; an idle key paints in {ms(idle)}.\n")
    targets_heading()
    against_target("First usable frame", ms(first_frame), first_frame / empty, 1.5, "×")
    against_target(
        "`unspool state` on 100 steps, whole process", ms(command), command / empty, 0.5, "×"
    )
    if was_indexing:
        against_target("Key to paint while indexing", ms(indexing), indexing / idle, 1.5, "×")
    against_target(
        "Key to paint, following 5,000 steps/s", ms(following), following / idle, 1.5, "×"
    )
    against_target(f"Key to paint at step {steps * 9 // 10:,}", ms(late), late / idle, 1.5, "×")
    against_target("Append to paint, against watchfiles", ms(appended), appended / watched, 1, "×")
    against_target("Idle CPU while following", f"{resting:.2%}", resting * 100, 1, "%")
    empty, first_frame, key = long_messages(folder)
    long = "with a 2 MB Markdown message under the cursor"
    against_target(f"First frame {long}", ms(first_frame), first_frame / empty, 1.5, "×")
    against_target(f"Key to paint {long}", ms(key), key / idle, 1.5, "×")
    row("Catching up after a key is held for 5 s", ms(backlog), f"{backlog / idle:.2g}×", "", "")
