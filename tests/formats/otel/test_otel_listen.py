"""`unspool listen`, sent requests by hand and by the real exporter of a real agent."""

import gzip
import http.client
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import unspool
from formats.otel.otel_spans import (
    as_protobuf,
    bakery,
    batch,
    everything,
    open_spans,
    requests,
    said,
    span,
)
from support import PATIENCE_SECONDS, UNSPOOL, run_cli, write_lines
from terminal import Terminal
from unspool.recording.receiver import REQUEST_BYTES, Receiver

pytest.importorskip("opentelemetry.proto")

SPANS = bakery("genai")
GOOD = json.dumps(batch(SPANS[0])).encode()
JSON = {"Content-Type": "application/json"}
PROTOBUF = {"Content-Type": "application/x-protobuf"}
GZIP = {"Content-Encoding": "gzip"}


def post(url, body, headers=JSON, method="POST", path="/v1/traces"):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@pytest.fixture
def refusals():
    return []


@pytest.fixture
def receiver(tmp_path, refusals):
    with Receiver(tmp_path / "out.jsonl", 0, refusals.append) as running:
        yield running


@pytest.fixture
def listen(tmp_path):
    """Starts the command with no terminal. Gives its process, and the variable that it names."""
    started = []

    def start(**options):
        command = [*UNSPOOL, "listen", "--out", tmp_path / "out.jsonl", "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(process := subprocess.Popen(command, text=True, **pipes, **options))
        return process, *process.stdout.readline().split()[-1].split("=")

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_every_encoding_ends_as_the_same_json_lines(tmp_path, receiver):
    pretty = json.dumps(batch(*SPANS[:2]), indent=2).encode()
    members = gzip.compress(pretty[:50]) + gzip.compress(pretty[50:])
    deflated = zlib.compress(as_protobuf(*SPANS[6:]))
    answers = [
        post(receiver.url, members, {"Content-Type": "application/json; charset=utf-8", **GZIP}),
        post(receiver.url, as_protobuf(*SPANS[2:4]), PROTOBUF),
        post(receiver.url, iter([gzip.compress(as_protobuf(*SPANS[4:6]))]), PROTOBUF | GZIP),
        post(receiver.url, deflated, PROTOBUF | {"Content-Encoding": "deflate"}),
        post(receiver.url, b"", PROTOBUF),
        post(receiver.url, b"{}"),
    ]
    assert answers == [(200, b"{}"), *[(200, b"")] * 4, (200, b"{}")]
    lines = [json.loads(line) for line in receiver.path.read_text().splitlines()]
    assert (len(lines), lines[1]) == (4, batch(*SPANS[2:4]))
    assert everything(unspool.open(receiver.path)) == everything(open_spans(tmp_path, SPANS))
    assert receiver.path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("status", "cause", "body", "options"),
    [
        (400, "not valid JSON", GOOD[:-9], {}),
        (400, "no 'resourceSpans'", b'{"spans": []}', {}),
        (400, "no 'resourceSpans'", b"[1]", {}),
        (400, "must be an array", b'{"resourceSpans": 3}', {}),
        (400, "no 'traceId'", json.dumps(batch(SPANS[1], {"name": "x"})), {}),
        (400, "nested deeper", b"[" * 100_000, {}),
        (400, "not valid OTLP protobuf", GOOD, {"headers": PROTOBUF}),
        (400, "not valid gzip", GOOD, {"headers": JSON | GZIP}),
        (400, "ends early", gzip.compress(GOOD)[:-9], {"headers": JSON | GZIP}),
        (403, "web pages", GOOD, {"headers": JSON | {"Origin": "https://example.com"}}),
        (403, "Host header", GOOD, {"headers": JSON | {"Host": "localhost.example.com"}}),
        (404, "only traces", GOOD, {"path": "/v1/metrics"}),
        (405, "POST", None, {"method": "GET"}),
        (413, "limit of 32 MiB", None, {"headers": JSON | {"Content-Length": str(10**12)}}),
        (415, "Content-Type", GOOD, {"headers": {"Content-Type": "text/plain"}}),
        (415, "Content-Encoding", GOOD, {"headers": JSON | {"Content-Encoding": "br"}}),
    ],
    ids=lambda value: str(value) if type(value) is int else "",
)
def test_a_bad_request_is_refused_and_loses_nothing(
    receiver, refusals, status, cause, body, options
):
    assert post(receiver.url, GOOD)[0] == 200
    before = receiver.path.read_bytes()
    answer = post(receiver.url, body, **options)
    assert answer[0] == status and cause.encode() in answer[1] and cause in refusals[0]
    assert post(receiver.url, GOOD)[0] == 200
    assert receiver.path.read_bytes() == before * 2


def test_the_limit_holds_after_decompression_and_without_a_length(receiver):
    large = GOOD.ljust(REQUEST_BYTES + 1)
    assert post(receiver.url, gzip.compress(large, 1), JSON | GZIP)[0] == 413
    assert post(receiver.url, iter([large]))[0] == 413
    assert post(receiver.url, gzip.compress(large[:-1], 1), JSON | GZIP)[0] == 200
    assert receiver.spans == 1


def test_a_stalled_client_holds_up_nobody_and_requests_at_once_never_mix(receiver):
    bodies = [json.dumps(batch(span(n, None, 0, 1, "x" * 50_000))) for n in range(1, 21)]
    with socket.create_connection(("127.0.0.1", urlsplit(receiver.url).port)) as stalled:
        head = "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        stalled.sendall(f"{head}Content-Length: 9000\r\n\r\n".encode() + GOOD)
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(lambda body: post(receiver.url, body)[0], bodies)) == {200}
    log = unspool.open(receiver.path)
    assert (log.timeline().last_step, log.problems) == (20, [])


def test_it_goes_on_after_a_torn_line_and_after_the_file_is_deleted(tmp_path):
    path = tmp_path / "out.jsonl"
    path.write_bytes(GOOD + b"\n" + GOOD[:40])
    with Receiver(path, 0, print) as receiver:
        post(receiver.url, GOOD)
        assert path.read_bytes().split(b"\n")[:2] == [GOOD, GOOD[:40]]
        path.unlink()
        post(receiver.url, GOOD)
    assert json.loads(path.read_bytes()) == json.loads(GOOD)


def test_a_write_that_fails_is_answered_so_that_it_is_sent_again(tmp_path, listen):
    unlimited = resource.RLIM_INFINITY
    process, _, url = listen()
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (len(GOOD) + 100, unlimited))
    assert [post(url, GOOD)[0] for _ in range(2)] == [200, 503]
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == json.loads(GOOD)
    process.terminate()
    assert "out.jsonl: file too large" in process.communicate()[1] and process.returncode == 0


def test_it_refuses_another_kind_of_file_a_missing_folder_and_a_port_in_use(tmp_path, receiver):
    other = write_lines(tmp_path / "other.jsonl", [{"role": "user"}])
    for out, port, cause in [
        (other, 0, "other.jsonl: it holds something other than OTLP JSON lines"),
        (tmp_path / "no" / "t.jsonl", 0, "t.jsonl: no such file or directory"),
        (tmp_path / "new.jsonl", urlsplit(receiver.url).port, "it is in use; choose another"),
    ]:
        done = run_cli("listen", "--out", out, "--port", port)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr
    assert other.read_text() == '{"role": "user"}\n' and not (tmp_path / "new.jsonl").exists()


def test_on_a_terminal_the_debugger_shows_spans_as_they_come(tmp_path):
    with Terminal([*UNSPOOL, "listen", "--out", tmp_path / "t.jsonl", "--port", 0]) as terminal:
        url = terminal.expect(r"Set OTEL_\w+=(http://[\d.:]+/v1/traces)")[1]
        assert [post(url, body)[0] for body in (b"{", GOOD)] == [400, 200]
        terminal.expect("Bake rye")
        post(url, as_protobuf(*SPANS[1:]), PROTOBUF)
        terminal.expect("Baked")
        terminal.send("q")
        assert terminal.wait() == 0
        terminal.expect(r"(?s)refused a request with status 400.*Received 9 spans")


@pytest.mark.parametrize(
    "settings",
    [{}, {"include_message_history": False}, {"include_content": False}],
    ids=["usual", "only new messages", "no content"],
)
def test_a_real_agent_is_watched_by_setting_the_one_variable(tmp_path, listen, follow, settings):
    pytest.importorskip("opentelemetry.exporter.otlp.proto.http")
    if not find_spec("pydantic_ai"):
        pytest.skip("pydantic_ai is not installed")
    process, variable, url = listen()
    following = follow(tmp_path / "out.jsonl")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")}
    environment |= {variable: url, "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip" if settings else "none"}
    command = [sys.executable, Path(__file__).with_name("traced_agent.py"), json.dumps(settings)]
    ran = json.loads(subprocess.check_output(command, env=environment, timeout=PATIENCE_SECONDS))
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("Received 12 spans.\n", 0)
    following.until(lambda: len(following.log.timelines) == 2)
    top, child = following.log.timelines.values()
    assert (child.parent, child.title.partition(":")[0]) == (top.id, "archivist")
    assert [role for role, _ in said(top)] == ["user", *["assistant", "tool"] * 3, "assistant"]
    assert sum(t.at("end").run.total_tokens for t in (top, child)) == sum(map(sum, ran["served"]))
    assert (len(requests(top)), top.at("end").run.status) == (4, "Completed")
    if "include_content" in settings:
        assert top.at("end").trust == "partial"
    else:
        frame = top.at("end")
        assert (frame.trust, frame.run.system_prompt) == ("exact", "You find books.")
        assert frame.messages[-1].content == ran["output"] and frame.messages[2].is_error
        assert frame.messages[1].thinking == "The shelf comes first."
