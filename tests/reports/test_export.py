"""`unspool export`, in each of its forms."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from file_sessions import Session
from findings import KEY, PASSWORD, overcharged_trip, patch, said, write_log
from unspool.storage.pins import Mark, Pins
from unspool.workspace.log import open_log
from unspool_tui.cli import run

FORMS = ("markdown", "html", "unspool")
HOSTILE = (
    "````\n<script>alert(1)</script></pre><img src=//example.com/x> ![a](http://example.com/i)\n"
    "# h\n[l](javascript:x) www.example.com a@example.com \x1b]0;t\x07\u202e\r``` `\ud800"
)


@pytest.fixture
def trip(tmp_path):
    return overcharged_trip(tmp_path / "trip.jsonl")


@pytest.fixture
def export(capsys):
    def exported(*arguments, status=0):
        assert run(["export", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return exported


def mark(path, step, note, thread="trip"):
    pins = Pins(str(path), thread)
    with pins.editing():
        pins.marks.append(Mark(step, None, note))


def test_a_report_holds_the_range_with_notes_blame_and_why(trip, export):
    mark(trip, 4, "cents, not euros")
    mark(trip, 9, "beyond the range")
    text = export(trip, "--from", 3, "--until", 7, "--blame", "/total", "--why", "/total")
    assert "- **Step 4:** cents, not euros" in text
    assert "- /total: 0\n+ /total: 48213" in text
    assert "`0 → 48213`" in text
    assert "- **Step 3:** `hotels result /price = 48213`" in text
    assert "> **Error:** card declined" in text
    # The result is shown with its call, which lies before the range.
    assert '"city": "Porto"' in text
    assert not any(each in text for each in ("Book Porto", "Goodbye", "beyond the range"))


def test_a_turn_as_the_start_is_its_first_step(trip, export):
    assert "**Steps:** 8 to 9 of 9" in export(trip, "--from", "turn:2")


@pytest.mark.parametrize("form", FORMS)
def test_secrets_and_homes_are_masked_unless_that_is_turned_off(trip, export, form):
    mark(trip, 2, f"leaks {KEY} in /Users/maria")
    evidence = [] if form == "unspool" else ["--blame", "/db/password"]
    masked = export(trip, "--to", form, *evidence)
    plain = export(trip, "--to", form, "--no-mask", *evidence)
    for secret in (KEY, PASSWORD[:9], "maria"):
        assert secret in plain
        assert secret not in masked
    assert "best effort" in masked
    assert "Nothing is masked" in plain


@pytest.mark.parametrize("form", FORMS)
def test_a_chosen_key_is_masked_in_writes_below_it(tmp_path, export, form):
    writes = patch("add", "/guest", {"pin": 17}), patch("replace", "/guest/pin", 9731)
    log = write_log(tmp_path / "a.jsonl", *writes, said("user", 'it is {"guest": "Zed"} now'))
    evidence = [] if form == "unspool" else ["--why", "/guest/pin", "--blame", "/guest/pin"]
    text = export(log, "--to", form, "--mask", "guest", *evidence)
    assert "9731" not in text
    assert "Zed" not in text


def streamed(path, size):
    whole = f"Your key is {KEY} and that is all"
    events = [
        {"type": "RUN_STARTED", "threadId": "t", "runId": "r"},
        {"type": "TEXT_MESSAGE_START", "messageId": "m", "role": "assistant"},
        *(
            {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": whole[at : at + size]}
            for at in range(0, len(whole), size)
        ),
        {"type": "TEXT_MESSAGE_END", "messageId": "m"},
        {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "login"},
        *(
            {"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": piece}
            for piece in ('{"pass', 'word": "Jj4', "Ww9", 'Uu6"}')
        ),
        {"type": "TOOL_CALL_END", "toolCallId": "c"},
    ]
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


@pytest.mark.parametrize("form", FORMS)
def test_no_piece_of_a_streamed_secret_leaves_wherever_the_range_is_cut(tmp_path, export, form):
    log = streamed(tmp_path / "stream.jsonl", 6)
    pieces = [*(KEY[at : at + 6] for at in range(0, len(KEY) - 5, 6)), "Jj4", "Ww9", "Uu6"]
    plain = export(log, "--to", form, "--no-mask")
    assert all(piece in plain for piece in pieces)
    for step in range(open_log(log).timeline().last_step + 1):
        for edge in ("--from", "--until"):
            text = export(log, "--to", form, edge, step)
            assert [piece for piece in pieces if piece in text] == [], (edge, step)


def test_streamed_text_is_whole_again_in_the_log_and_the_report(tmp_path, export):
    log = streamed(tmp_path / "stream.jsonl", 3)
    export(log, "--out", tmp_path / "out.jsonl")
    messages = open_log(tmp_path / "out.jsonl").timeline().at("end").messages
    assert messages[0].content == "Your key is [masked] and that is all"
    assert "\nYour key is [masked] and that is all\n" in export(log)


def test_text_streamed_into_the_state_is_masked(tmp_path, export):
    appends = (
        {"type": "step", "copied": {}, "edits": [{"op": "append_text", "path": "/t", "value": it}]}
        for it in (KEY[5:20], KEY[20:], " ok")
    )
    log = write_log(tmp_path / "a.jsonl", *appends, state={"t": KEY[:5]})
    export(log, "--out", out := tmp_path / "out.jsonl")
    assert open_log(out).timeline().at("end").state == {"t": "[masked] ok"}
    assert not any(it in out.read_text() for it in (KEY[:5], KEY[5:20], KEY[20:]))


@pytest.fixture
def hostile(tmp_path):
    call = {"id": "c", "name": HOSTILE, "arguments": {HOSTILE: HOSTILE}}
    log = write_log(
        tmp_path / "hostile.jsonl",
        said("user", HOSTILE, source=HOSTILE),
        said("assistant", "", tool_calls=[call]),
        said("tool", HOSTILE, tool_call_id="c", is_error=True),
        patch("add", "/<b>", HOSTILE, source="www.example.com"),
        title=HOSTILE,
    )
    mark(log, 1, HOSTILE)
    return log


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_log_text_stays_text_in_markdown(hostile, export):
    text = export(hostile, "--why", "/<b>", "--blame", "/<b>")
    page = Elements(MarkdownIt("gfm-like").render(text))
    assert page.tags == {"h1", "h2", "h3", "ul", "li", "p", "strong", "blockquote", "code", "pre"}
    assert "<script>alert(1)</script>" in page.text
    assert text.replace("\n", "").isprintable()


def test_log_text_stays_text_in_the_page(hostile, export):
    text = export(hostile, "--to", "html", "--why", "/<b>", "--blame", "/<b>")
    page = Elements(text)
    assert page.tags.isdisjoint({"script", "img", "link", "iframe"})
    assert {name for name, _ in page.attributes} <= {
        *("lang", "charset", "http-equiv", "content", "name", "class", "id", "href")
    }
    assert all(value.startswith("#step-") for name, value in page.attributes if name == "href")
    assert any(value.startswith("default-src 'none'") for _, value in page.attributes)
    assert "<script>alert(1)</script>" in page.text
    assert text.replace("\n", "").isprintable()


def test_only_the_frames_that_masking_changed_are_partial(trip, export, tmp_path):
    export(trip, "--from", 3, "--out", out := tmp_path / "out.jsonl")
    copy = open_log(out).timeline()
    assert [copy.at(step).trust for step in range(5)] == [*["exact"] * 3, "partial", "exact"]
    assert copy.at(3).state == {"total": 48213, "db": {"password": "[masked]"}}
    assert "masked" in copy.at(3).reason
    assert copy.damage() == []


def test_marks_travel_in_the_log(trip, export, tmp_path, private_home):
    mark(trip, 4, "cents, not euros")
    export(trip, "--from", 3, "--out", tmp_path / "out.jsonl")
    shutil.rmtree(private_home / "data")
    moved = (tmp_path / "out.jsonl").rename(tmp_path / "received.jsonl")
    assert "- **Step 2:** cents, not euros" in export(moved)


def test_an_unmasked_log_has_the_frames_of_its_source(export, tmp_path):
    sources = sorted((Path(__file__).parents[2] / "fixtures/unspool_demos/runs").glob("*.jsonl"))
    assert sources
    for source in sources:
        timeline = next(iter(open_log(source).timelines.values()))
        export(source, "--thread", timeline.id, "--no-mask", "--out", tmp_path / source.name)
        copy = open_log(tmp_path / source.name).timeline()
        for step in range(timeline.last_step + 1):
            ours, theirs = copy.at(step), timeline.at(step)
            assert (ours.state, ours.messages) == (theirs.state, theirs.messages)
            assert ours.trust == theirs.trust


def test_long_text_keeps_both_ends_unless_all_is_asked_for(tmp_path, export):
    log = write_log(tmp_path / "a.jsonl", said("user", "\n".join(f"row {n}" for n in range(999))))
    cut = export(log)
    assert all(each in cut for each in ("row 0\n", "characters left out", "row 998"))
    assert "row 500" not in cut
    assert "row 500" in export(log, "--all")


def test_refusals_name_their_cause_and_write_nothing(trip, export, tmp_path):
    before, out = trip.read_bytes(), tmp_path / "out.md"
    assert "never overwritten" in export(trip, "--out", trip, status=2)
    assert trip.read_bytes() == before
    assert "after its end" in export(trip, "--from", 5, "--until", 2, "--out", out, status=2)
    assert "out of range" in export(trip, "--from", 99, "--out", out, status=2)
    assert "no value at /nope" in export(trip, "--why", "/nope", "--out", out, status=1)
    assert "holds no blame" in export(trip, "--to", "unspool", "--why", "/total", status=2)
    assert not out.exists()


def test_bookkeeping_is_left_out_of_a_report_also_after_a_trip_through_a_log(tmp_path, export):
    routine = {"type": "step", "copied": {"summary": "queue drained", "bookkeeping": True}}
    source = write_log(tmp_path / "a.jsonl", said("user", "hi"), routine)
    export(source, "--out", out := tmp_path / "out.jsonl")
    for log in (source, out):
        assert "queue drained" not in export(log)
        assert "less 1 bookkeeping step" in export(log)
        assert "queue drained" in export(log, "--all")


def test_commands_and_diffs_read_alike_after_a_trip_through_a_log(tmp_path, export):
    session = Session()
    session.edit("a.py", "price = 1", f"price = 2  # {KEY}")
    session.run("pytest -q")
    session.result(session.call("TodoWrite", todos=[{"content": "Mend", "status": "completed"}]))
    export(session.save(tmp_path), "--out", out := tmp_path / "out.jsonl")
    report = export(out)
    assert KEY not in out.read_text()
    assert all(it in report for it in ("-price = 1", "# [masked]", "$ pytest -q", "[x] Mend"))


@pytest.mark.parametrize(
    "block", [5, {"kind": "film"}, {"kind": "diff", "text": "+a"}, {"kind": "output", "text": 1}]
)
def test_a_bad_block_is_passed_over(tmp_path, export, block):
    line = said("assistant", "still here") | {"copied": {"blocks": [block]}}
    assert "still here" in export(write_log(tmp_path / "a.jsonl", line))


@pytest.mark.parametrize("form", ["markdown", "html", "unspool"])
def test_a_chosen_key_is_masked_in_the_diff_that_shows_it(tmp_path, export, form):
    session = Session()
    session.edit("a.txt", "nobody", "Ann Example\n12 Elm Street")
    assert "Elm" not in export(session.save(tmp_path), "--to", form, "--mask", "new_string")


def test_a_duration_that_is_out_of_range_is_passed_over(tmp_path, export):
    line = said("assistant", "still here") | {"copied": {"seconds": 10**400}}
    assert "still here" in export(write_log(tmp_path / "a.jsonl", line))
