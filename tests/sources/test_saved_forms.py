"""Files as people save them give the same result as clean ones."""

import gzip
import json

import pytest

import unspool
from support import FIXTURES, canonical, header, put, run_cli, write_lines
from unspool.sources import appended, store

LOGS = ["unspool/trip.jsonl", *(f"{name}/*.jsonl" for name in ("behest", "ahp", "ag-ui", "jsonl"))]


def parsed(text):
    return [json.loads(line) for line in text.split("\n") if line.startswith(("{", "[{"))]


def pretty(text):
    return "".join(json.dumps(record, indent=2) + "\n" for record in parsed(text))


FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian, no mark": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "pretty-printed": lambda text: pretty(text).encode(),
    "pretty-printed, bom and crlf": lambda text: (
        pretty(text).replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "array": lambda text: json.dumps(parsed(text), indent=2).encode(),
    "array on one line": lambda text: json.dumps(parsed(text)).encode(),
    "array, an item a line": lambda text: (
        "[" + ",\n".join(map(json.dumps, parsed(text))) + "]"
    ).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in two members": lambda text: (
        gzip.compress(text.encode()[:99]) + gzip.compress(text.encode()[99:])
    ),
}


def everything(path):
    log = unspool.open(path)
    frames = [(each.last_step, each.at("end")) for each in log.timelines.values()]
    ends = [
        [last, end.state, end.trust, [m.to_json() for m in end.messages]] for last, end in frames
    ]
    return canonical([ends, [problem.message for problem in log.problems]])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pattern", LOGS)
def test_a_saved_form_reads_as_the_clean_file(tmp_path, pattern, form):
    text = min(FIXTURES.glob(pattern)).read_text(encoding="utf-8")
    clean = write_lines(tmp_path / "clean.jsonl", parsed(text))
    saved = tmp_path / "my lög 日本.txt"
    saved.write_bytes(FORMS[form](clean.read_text()))
    assert everything(saved) == everything(clean)


@pytest.mark.parametrize("form", FORMS)
def test_it_does_not_matter_where_the_chunks_end_or_where_records_are_kept(
    tmp_path, monkeypatch, form
):
    clean = FIXTURES / "unspool" / "trip.jsonl"
    expected, saved = everything(clean), tmp_path / "log"
    saved.write_bytes(FORMS[form](clean.read_text()))
    monkeypatch.setattr(appended, "CHUNK_BYTES", 7)
    monkeypatch.setattr(store, "_MEMORY_BYTES", 0)
    assert everything(saved) == expected


def test_records_end_at_line_feeds_only(tmp_path):
    text = "a\u2028b\u2029c\x85d"
    lines = (json.dumps(line, ensure_ascii=False) + "\n" for line in (header(), put("/t", text)))
    (tmp_path / "t.jsonl").write_text("".join(lines), encoding="utf-8")
    assert unspool.open(tmp_path / "t.jsonl").timeline().at(1).state == {"t": text}


def test_locale_and_time_zone_change_nothing(tmp_path, monkeypatch):
    path = write_lines(
        tmp_path / "é.jsonl", [header(), put("/t", "日本", time="2026-05-04T09:00:00")]
    )
    expected = run_cli("log", path, "--json").stdout
    for name, value in {"LC_ALL": "POSIX", "TZ": "Asia/Tokyo", "PYTHONIOENCODING": "ascii"}.items():
        monkeypatch.setenv(name, value)
    assert run_cli("log", path, "--json").stdout == expected
    assert '"time":"2026-05-04T09:00:00Z"' in expected
