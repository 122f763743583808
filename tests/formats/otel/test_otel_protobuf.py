"""Files of protobuf: whole, compressed, framed, piped, growing and damaged."""

import gzip
import subprocess
import sys

import pytest

import unspool
from formats.otel.otel_spans import TRACE, as_protobuf, bakery, everything, open_spans, said
from support import json_rows, run_cli
from unspool.sources.decoding import Decoder

SPANS = bakery("genai")
WITHOUT_THE_EXTRA = """
import sys
sys.modules["opentelemetry"] = None
from unspool_tui.__main__ import main
main()
"""


def framed(*bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


def saved(folder, data):
    (folder / "traces.bin").write_bytes(data)
    return folder / "traces.bin"


@pytest.mark.parametrize(
    "join",
    [lambda a, b: a + b, framed, lambda a, b: gzip.compress(a + b)],
    ids=["bodies", "collector", "gzip"],
)
def test_protobuf_gives_what_json_gives(tmp_path, join):
    data = join(as_protobuf(*SPANS[:4]), as_protobuf(*SPANS[4:]))
    log = unspool.open(saved(tmp_path, data))
    assert everything(log) == everything(open_spans(tmp_path, SPANS)) and not log.problems
    decoder = Decoder()
    bytewise = b"".join(p for at in range(len(data)) for p in decoder.push(data[at : at + 1]))
    assert bytewise + decoder.finish() == b"".join(Decoder().push(data))


def test_it_is_read_from_a_pipe(tmp_path):
    with saved(tmp_path, as_protobuf(*SPANS)).open("rb") as file:
        rows = json_rows(run_cli("threads", "-", "--json", stdin=file))
    assert [(row["format"], row["tokens"]) for row in rows] == [("otel", 69), ("otel", 6)]


def test_a_collectors_file_is_followed_through_a_half_written_span(tmp_path, follow):
    data = framed(*map(as_protobuf, SPANS))
    following = follow(path := saved(tmp_path, data[:-30]))
    assert following.log.timeline().last_step == 7 and not following.log.problems
    with path.open("ab") as file:
        file.write(data[-30:])
    following.until(lambda: following.log.timeline().last_step == 8)


def test_a_file_that_is_cut_short_keeps_its_earlier_spans(tmp_path):
    log = unspool.open(saved(tmp_path, as_protobuf(*SPANS)[:-30]))
    [problem] = log.problems
    assert problem.line == len(SPANS) and "ends early" in problem.message
    assert len(said(log.timeline(TRACE))) == 7


def test_a_damaged_span_costs_only_itself(tmp_path):
    log = unspool.open(saved(tmp_path, as_protobuf(*SPANS).replace(b"Any rye?", b"\xff" * 8)))
    [problem] = log.problems
    assert problem.line == 5 and "not valid OTLP protobuf" in problem.message
    assert len(said(log.timeline())) == 7


@pytest.mark.parametrize("start", ["\n", "\n" * 30, "\n\n \n", "\t\n\n\n\n"])
@pytest.mark.parametrize("text", ['{"a":1}\n', '{\n "a":1\n}\n', "[\n\n\n{}]"])
def test_text_that_starts_with_blank_lines_is_not_held_back(start, text):
    data = (start + text).encode()
    assert b"".join(Decoder().push(data)) == data


@pytest.mark.parametrize("command", ["threads", "listen"])
def test_without_the_extra_one_line_gives_the_install_command(tmp_path, command):
    path = saved(tmp_path, as_protobuf(*SPANS))
    arguments = [path] if command == "threads" else ["--out", tmp_path / "new", "--port", "0"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_EXTRA, command, *arguments],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pip install 'unspool[otlp]'" in done.stderr and not (tmp_path / "new").exists()
