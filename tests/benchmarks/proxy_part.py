"""What `unspool run` costs an agent: time for each call, the size of the log, and memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from measuring import HERE, against_target, ms, row, targets_heading

sys.path.append(str(HERE.parent))

from scripted_provider import KEY, Provider, Reply

CALLS = 500
SECONDS_BETWEEN_EVENTS = 0.02


def script(seen):
    if seen.body.get("user") == "slow":
        return Reply("a" * 50, before_event=lambda _: time.sleep(SECONDS_BETWEEN_EVENTS))
    words = 2 if len(seen.asked[-1]) < 100 else 200
    return Reply(" ".join(f"w{len(seen.turns) + at:03}" for at in range(words)))


def run(folder, steps, seed):
    provider = Provider(script)
    small, _ = recorded(provider, "small_calls")
    targets_heading()
    for name, label in (("whole", "a small call"), ("first", "a stream's first event")):
        direct, proxied = small[name]
        measured = f"{ms(proxied)} against {ms(direct)}"
        against_target(f"Added to {label}", measured, (proxied - direct) * 1000, 5, " ms")
    for function, label in (
        ("plain", ""),
        ("streamed", ", streamed"),
        ("clocked", ", with a clock"),
    ):
        found, size = recorded(provider, function)
        name, ratio = (
            f"Log of {CALLS} calls with a growing history{label}",
            size / found["distinct"],
        )
        against_target(name, f"{size / 1e6:.2f} MB", ratio, 2, "× its messages")
    early, late = found["memory"]
    row(
        f"The proxy's memory after 100 and {CALLS} of those",
        f"{early:.0f} and {late:.0f} MB",
        f"{late / early:.2f}×",
        "",
        "",
    )
    provider.close()


def recorded(provider, function):
    """Run a function of this module as an agent. Returns what it does, and the size of its log."""
    code = f"import json, proxy_part; print(json.dumps(proxy_part.{function}()))"
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run.jsonl")
        command = [sys.executable, "-m", "unspool_tui", "run", "--out", out, "--via", "env", "--"]
        env = os.environ | provider.environment | {"DIRECT_URL": f"{provider.url}/v1"}
        done = subprocess.run(
            [*command, sys.executable, "-c", code],
            cwd=HERE,
            env=env,
            capture_output=True,
            check=True,
        )
        provider.seen.clear()
        return json.loads(done.stdout), out.stat().st_size


class Client:
    def __init__(self, variable):
        self._url = urlsplit(os.environ[variable])
        self._connection = HTTPConnection(self._url.netloc)

    def call(self, **body):
        """The seconds to the first line of the answer and to its end, and the answer."""
        data, started = json.dumps({"model": "m", **body}).encode(), time.perf_counter()
        headers = {"Authorization": f"Bearer {KEY}"}
        self._connection.request("POST", f"{self._url.path}/chat/completions", data, headers)
        response = self._connection.getresponse()
        text, first = response.readline(), time.perf_counter()
        text += response.read()
        return first - started, time.perf_counter() - started, text


def small_calls():
    """Direct and proxied calls in turns; medians."""
    clients, found = (Client("DIRECT_URL"), Client("OPENAI_BASE_URL")), {}
    for name, count, part, more in (
        ("whole", 300, 1, {}),
        ("first", 15, 0, {"stream": True, "user": "slow"}),
    ):
        questions = ([{"role": "user", "content": f"question {at}"}] for at in range(count))
        pairs = [[it.call(messages=asked, **more)[part] for it in clients] for asked in questions]
        found[name] = [statistics.median(side) for side in zip(*pairs, strict=True)]
    return found


def plain(stream=False, clock=False):
    client, messages, memory = Client("OPENAI_BASE_URL"), [], []
    for turn in range(1, CALLS + 1):
        messages.append({"role": "user", "content": f"{turn} " + "some text " * 100})
        prompt = {"role": "system", "content": f"Be brief. {time.time() if clock else ''}"}
        text = client.call(messages=[prompt, *messages], stream=stream)[2]
        events = (json.loads(line[6:]) for line in text.split(b"\n") if line[:7] == b"data: {")
        parts = (each["choices"][0]["delta"].get("content", "") for each in events)
        reply = "".join(parts) if stream else json.loads(text)["choices"][0]["message"]["content"]
        messages.append({"role": "assistant", "content": reply})
        if turn in (100, CALLS):
            status = Path(f"/proc/{os.getppid()}/status").read_text()
            memory.append(int(status.partition("VmRSS:")[2].split()[0]) / 1000)
    return {"distinct": len(json.dumps(messages)), "memory": memory}


def streamed():
    return plain(stream=True)


def clocked():
    return plain(clock=True)
