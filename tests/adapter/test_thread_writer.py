"""What readers of other kinds of log will ask of the adapter, tried with small formats."""

import json
import random

import pytest

import unspool
from support import append_lines, write_lines
from unspool.adapter import CERTAIN, Description, Format, Message, Reader, ToolCall, chat, kinds
from unspool.sources import store
from unspool.workspace import registry


class Spans(Format):
    """Spans are written when they end, so a parent comes after the children that it precedes."""

    name = "spans"
    folds = 0

    def detect(self, sample):
        return CERTAIN if "start" in sample.objects[0] else 0

    def reader(self, context):
        return self.reader_class(context)

    def fold(self, doc, record, hint):
        self.folds += 1
        doc.state.set(("seen",), doc.state.get(("seen",), 0) + 1)
        doc.state.set(("last",), [record["start"], hint])
        return kinds.PATCH

    def describe(self, record, hint):
        return Description(f"{record['start']} {hint}")


class Inserting(Reader):
    def record(self, record, ref):
        self.context.open_thread("t").insert(record["start"], ref, record)


class Amending(Reader):
    def record(self, record, ref):
        thread = self.context.open_thread("t")
        thread.append(ref, record)
        thread.amend((thread.last + 1) // 2, "amended")


class Splitting(Reader):
    def record(self, record, ref):
        for at, span in enumerate(record["spans"]):
            self.context.open_thread("t").append(self.context.part(ref, "spans", at), span)


class Keeping(Reader):
    def record(self, record, ref):
        made = {**record, "big": 2**70, "text": "\ud800" + "x" * 1000}
        self.context.open_thread("t").append(self.context.keep(made), made)


@pytest.fixture
def spans(monkeypatch):
    format = Spans()
    monkeypatch.setattr(registry, "plug_ins", lambda: {"spans": format})
    return format


def starts(timeline):
    return [timeline.at(n).value("/last/0") for n in range(1, timeline.last_step + 1)]


@pytest.mark.parametrize("reader", [Inserting, Amending])
@pytest.mark.parametrize("order", ["parents last", "reversed", "shuffled"])
def test_records_out_of_order_are_indexed_in_linear_time(spans, tmp_path, reader, order):
    spans.reader_class, count = reader, 8000
    keys = {
        "parents last": [n + (-9 if n % 10 == 9 else 1) for n in range(count)],
        "reversed": list(reversed(range(count))),
        "shuffled": random.Random(1).sample(range(count), count),
    }[order]
    log = write_lines(tmp_path / "spans.jsonl", [{"start": key} for key in keys])
    timeline = unspool.open(log).timeline()
    assert timeline.at("end").value("/seen") == count
    assert spans.folds <= 3 * count
    assert starts(timeline) == (sorted(keys) if reader is Inserting else keys)


def test_a_late_record_in_a_followed_log_replays_only_from_a_keyframe(spans, tmp_path, follow):
    spans.reader_class = Inserting
    log = write_lines(tmp_path / "spans.jsonl", [{"start": 0}])
    following = follow(log)
    timeline = following.log.timeline()
    for first in range(1, 4000, 10):
        before = spans.folds
        append_lines(log, [{"start": first + n} for n in (*range(1, 10), 0)])
        following.workspace.look(thorough=True)
        following.workspace.run()
        assert timeline.last_step == first + 10
        assert spans.folds - before <= spans.keyframe_interval + 100
    assert starts(timeline) == list(range(4001))


@pytest.mark.parametrize("as_array", [False, True])
def test_one_record_gives_several_steps_with_its_line(spans, tmp_path, as_array):
    spans.reader_class = Splitting
    records = [{"start": 0, "spans": [{"start": n}, {"start": n + 1}]} for n in (1, 3)]
    log = write_lines(tmp_path / "spans.json", records)
    if as_array:
        log.write_text(json.dumps(records))
    timeline = unspool.open(log).timeline()
    assert starts(timeline) == [1, 2, 3, 4]
    history = timeline.history
    assert history.store.place(history.refs[4]) == (str(log), 1 if as_array else 2)


def test_kept_records_beyond_the_memory_budget_are_spooled(spans, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MEMORY_BYTES", 6 * 2**20)
    spans.reader_class = Keeping
    log = write_lines(tmp_path / "spans.jsonl", [{"start": n} for n in range(6000)])
    timeline = unspool.open(log).timeline()
    assert sum(len(block.kept) for block in timeline.history.store._blocks) < 2500
    for step in (1, 3000, 6000):
        made = {"start": step - 1, "big": 2**70, "text": "\ud800" + "x" * 1000}
        assert timeline.step(step).record == made
        assert timeline.at(step).value("/seen") == step


def run_script(spans, tmp_path, script):
    """Each record does the next thing of `script` to the one thread."""

    class Scripted(Reader):
        def record(self, record, ref):
            script[record["start"]](self.context.open_thread("t"), ref, record)

    spans.reader_class = Scripted
    records = [{"start": n} for n in range(len(script))]
    return unspool.open(write_lines(tmp_path / "spans.jsonl", records)).timeline()


def append(thread, ref, record):
    thread.append(ref, record)


@pytest.mark.parametrize(
    "revision",
    [[lambda t, *_: t.amend(1, "hint")], [append, lambda t, *_: t.truncate(1)]],
    ids=["amend", "truncate"],
)
def test_a_doubt_outlives_a_revision(spans, tmp_path, revision):
    timeline = run_script(
        spans, tmp_path, [append, lambda t, *_: t.doubt("lost"), *revision, append]
    )
    assert [timeline.at(n).trust for n in (1, 2)] == ["exact", "uncertain"]


def test_an_appended_step_goes_behind_every_inserted_one(spans, tmp_path):
    inserts = [lambda t, ref, record, key=key: t.insert(key, ref, record) for key in (10, 30, 20)]
    assert starts(run_script(spans, tmp_path, [*inserts, append])) == [0, 2, 1, 3]


def test_put_replaces_the_message_with_the_same_id():
    doc = chat.blank_doc()
    chat.put(doc, Message("assistant", "Let", id="m"))
    chat.put(doc, Message("assistant", "Let me look", [ToolCall("c", "look")], id="m"))
    assert (doc.run.status, list(chat.open_calls(doc))) == ("WaitingForTools", ["c"])
    chat.put(doc, Message("tool", "seen", tool_call_id="c"))
    assert [(each.content, each.name) for each in doc.messages] == [
        ("Let me look", None),
        ("seen", "look"),
    ]
