"""Conversations, threads, usage and requests from spans."""

import json

import pytest

import unspool
from formats.otel.otel_spans import (
    DIALECTS,
    TRACE,
    agent,
    bakery,
    batch,
    everything,
    key_values,
    model,
    open_spans,
    reply,
    requests,
    result,
    said,
    span,
    system,
    tool,
    user,
    with_base64_ids,
)
from support import as_lines, run_cli, write_lines
from unspool.errors import BadRecord
from unspool.replay.step import description_of

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
OVEN = ("c1", "oven", {"number": 1})


def calls(*exchanges, dialect="genai"):
    """Model calls one after another, under a span that has not come."""
    return [
        span(10 + n, 1, 100 * n, 100 * n + 50, "chat", model(dialect, *each))
        for n, each in enumerate(exchanges)
    ]


@each_dialect
def test_a_nested_agent_is_a_child_thread_with_its_own_messages_and_tokens(tmp_path, dialect):
    log = open_spans(tmp_path, bakery(dialect))
    top, child = log.timelines.values()
    assert (top.id, top.parent, top.title) == (TRACE, None, "baker: Bake rye.")
    assert (child.parent, child.title) == (TRACE, "miller: Any rye?")
    texts = ["Bake rye.", "Heating.", "hot", "no gas", "", "Two sacks.", "Baked."]
    assert [text for _, text in said(top)] == texts
    assert said(child) == [("user", "Any rye?"), ("assistant", "Two sacks.")]
    run = top.at("end").run
    assert (run.status, run.model, run.system_prompt) == ("Completed", "scripted", "You bake.")
    assert (run.total_tokens, child.at("end").run.total_tokens) == (69, 6)
    assert (top.at("end").trust, top.at("end").state, log.problems) == ("exact", {}, [])


@pytest.mark.parametrize("dialect", DIALECTS[:2])
def test_a_tool_span_is_the_result_of_its_own_call_and_has_its_duration(tmp_path, dialect):
    top = open_spans(tmp_path, bakery(dialect)).timeline()
    steps = [(s.kind, s.error, description_of(s).seconds) for s in top.steps()]
    assert steps[1:4] == [("call", None, 0.1), ("result", "no gas", 0.009), ("result", None, 0.25)]
    assert [step.number for step in top.steps() if step.error] == [3]
    for at in (4, "end"):
        results = {m.tool_call_id: (m.content, m.is_error) for m in top.at(at).messages[2:4]}
        assert results == {"c1": ("hot", False), "c2": ("no gas", True)}


@each_dialect
def test_each_call_has_its_request(tmp_path, dialect):
    sent = requests(open_spans(tmp_path, bakery(dialect)).timeline())
    assert [len(each.messages) for each in sent] == [1, 4, 6]
    assert sent[1].messages[1].tool_calls[1].arguments == {"number": 2}
    first = sent[0]
    assert (first.system_prompt, list(first.tools), first.seconds) == ("You bake.", ["oven"], 0.1)
    assert first.parameters == {"model": "scripted", "seed": 7}
    assert "Bake rye." in json.dumps(first.body["messages"])


@each_dialect
def test_equal_texts_are_told_apart_by_position(tmp_path, dialect):
    talk = [user("go"), reply("ok")] * 7
    spans = calls(*((talk[:n], talk[n]) for n in range(1, 14, 2)), dialect=dialect)
    timeline = open_spans(tmp_path, spans).timeline()
    assert said(timeline) == [("user", "go"), ("assistant", "ok")] * 7
    assert timeline.last_step == 14


def test_usage_and_messages_count_once_where_spans_repeat_them(tmp_path):
    asked, answer = [user("Hi")], reply("Hello")
    totals = agent("genai", "greeter") | {"gen_ai.usage.input_tokens": 10}
    bare = {"openinference.span.kind": "LLM", "llm.token_count.prompt": 10}
    for inner in (
        model("openinference", asked, answer, (10, None)),
        bare,
        {**bare, "llm.token_count.prompt": None},
    ):
        spans = [
            span(3, 2, 2, 8, "inner", inner),
            span(2, 1, 1, 9, "outer", model("genai", asked, answer, (10, None))),
            span(1, None, 0, 10, "greeter", totals),
        ]
        timeline = open_spans(tmp_path, spans).timeline()
        assert said(timeline) == [("user", "Hi"), ("assistant", "Hello")]
        assert (timeline.at("end").run.total_tokens, timeline.at("end").trust) == (10, "exact")
        assert [each.messages[0].content for each in requests(timeline)] == ["Hi"]


def test_a_failed_call_with_no_input_fails_the_run_though_the_root_is_ok(tmp_path):
    raised = {"name": "exception", "attributes": key_values({"exception.message": "overloaded"})}
    failed = span(4, 1, 30, 40, "chat", model("openinference", []), status={"code": 2})
    spans = [
        span(2, 1, 0, 10, "chat", model("openinference", [user("Heat")], reply("", OVEN))),
        span(3, 1, 10, 20, "oven", tool("openinference", OVEN, "hot")),
        failed | {"events": [raised]},
        span(1, None, 0, 50, status={"code": 1}),
    ]
    timeline = open_spans(tmp_path, spans).timeline()
    run, step = timeline.at("end").run, timeline.step(4)
    assert (run.status, run.last_error, said(timeline)[-1][1]) == ("Failed", "overloaded", "hot")
    assert (step.kind, step.error) == ("error", "overloaded") and "no input" in step.inferred
    with pytest.raises(BadRecord, match="does not record what the model was sent"):
        requests(timeline)


def test_a_call_that_is_tried_again_adds_its_input_once(tmp_path):
    first, second = calls(([user("Hi")],), ([user("Hi")], reply("Hello")))
    timeline = open_spans(tmp_path, [first | {"status": {"code": 2}}, second]).timeline()
    assert [step.kind for step in timeline.steps()] == ["message", "error", "message"]
    assert timeline.at("end").run.status == "Completed"


def test_the_conversation_follows_a_history_that_was_rewritten(tmp_path):
    talk = [user("a"), reply("b"), user("c"), reply("d"), user("e"), reply("f")]
    shortened = [user("so far: a to c"), *talk[3:5]]
    spans = calls((talk[:1], talk[1]), (talk[:3], talk[3]), (shortened, talk[5]))
    timeline = open_spans(tmp_path, spans).timeline()
    assert [text for _, text in said(timeline, 4)] == ["a", "b", "c", "d"]
    assert "another history" in timeline.step(5).summary
    assert [text for _, text in said(timeline)] == ["so far: a to c", "d", "e", "f"]


def test_a_result_becomes_what_the_model_was_sent_and_fails_only_once(tmp_path):
    talk = [user("Heat"), reply("", OVEN), result("c1", "it failed"), reply("Sorry")]
    spans = calls((talk[:1], talk[1]), (talk[:3], talk[3]))
    spans.append(span(3, 1, 60, 70, "oven", tool("genai", OVEN, None), error="no gas"))
    timeline = open_spans(tmp_path, spans).timeline()
    assert (said(timeline, 3)[2][1], said(timeline)[2][1]) == ("no gas", "it failed")
    assert timeline.at("end").messages[2].is_error
    assert [step.error for step in timeline.steps()] == [None, None, "no gas", None]


def test_calls_without_ids_pair_in_order(tmp_path):
    asked = reply("", (None, "oven", {"number": 1}), (None, "oven", {"number": 2}))
    talk = [user("Heat"), asked, result(None, "hot"), result(None, "cold"), reply("Done")]
    timeline = open_spans(tmp_path, calls((talk[:1], talk[1]), (talk[:4], talk[4]))).timeline()
    messages = timeline.at("end").messages
    assert [m.tool_call_id for m in messages[2:4]] == [call.id for call in messages[1].tool_calls]
    assert (len({call.id for call in messages[1].tool_calls}), timeline.last_step) == (2, 5)


def test_dropped_attributes_make_frames_partial_and_erase_nothing(tmp_path):
    talk = [system("Be brief."), user("a"), reply("b"), user("c"), reply("d"), user("e")]
    exchanges = (talk[:2], talk[2]), (talk[:4], talk[4]), (talk, reply("f"))
    spans = calls(*exchanges, dialect="openinference")
    spans[1] |= {"attributes": spans[1]["attributes"][3:], "droppedAttributesCount": 3}
    timeline = open_spans(tmp_path, spans).timeline()
    assert [text for _, text in said(timeline, 4)] == ["a", "b", "c", "d"]
    assert [timeline.at(step).trust for step in (2, 4, 6)] == ["exact", "partial", "exact"]
    assert "lost 3 of its attributes" in timeline.at(4).reason
    assert timeline.at(4).run.system_prompt == "Be brief."


@pytest.mark.parametrize(("given", "reason"), [(None, "does not record"), ('[{"ro', "cut short")])
def test_content_that_is_missing_makes_frames_partial(tmp_path, given, reason):
    attributes = model("genai", [], reply("Hello")) | {"gen_ai.input.messages": given}
    frame = open_spans(tmp_path, [span(1, None, 0, 1, "chat", attributes)]).timeline().at("end")
    assert (frame.trust, frame.run.total_tokens) == ("partial", 12) and reason in frame.reason


def test_a_guardrail_that_runs_first_is_not_the_top_agent(tmp_path):
    spans = [
        span(3, 2, 2, 5, "chat", model("genai", [user("Is it safe?")], reply("Yes"))),
        span(2, 1, 1, 6, "guard", agent("genai", "guard")),
        span(4, 1, 7, 8, "chat", model("genai", [user("Bake")], reply("Baked"))),
        span(1, None, 0, 9, "baker", agent("genai", "baker")),
    ]
    threads = open_spans(tmp_path, spans).timelines.values()
    assert [(t.title, t.parent) for t in threads] == [
        ("baker: Bake", None),
        ("guard: Is it safe?", TRACE),
    ]


def test_an_agent_that_is_handed_the_conversation_goes_on_in_its_thread(tmp_path):
    talk = [user("Bake"), reply("Over to you"), user("Go on"), reply("Baked")]
    spans = [
        span(3, 2, 2, 3, "chat", model("genai", [system("Sort."), talk[0]], talk[1])),
        span(2, 1, 1, 4, "desk", agent("genai", "desk")),
        span(5, 4, 6, 7, "chat", model("genai", [system("Bake."), *talk[:3]], talk[3])),
        span(4, 1, 5, 8, "baker", agent("genai", "baker")),
    ]
    [timeline] = open_spans(tmp_path, spans).timelines.values()
    assert len(said(timeline)) == 4
    assert [timeline.at(at).run.system_prompt for at in (2, "end")] == ["Sort.", "Bake."]


def test_a_call_made_by_a_tool_that_has_no_span_is_a_child(tmp_path):
    talk = [user("Heat"), reply("", OVEN), result("c1", "hot"), reply("Done")]
    spans = calls((talk[:1], talk[1]), ([user("How hot?")], reply("hot")), (talk[:3], talk[3]))
    top, child = open_spans(tmp_path, spans).timelines.values()
    assert (top.last_step, child.parent, said(child)[0][1]) == (4, TRACE, "How hot?")


def test_images_and_unknown_parts_are_kept(tmp_path):
    image = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "QUJD"}
    parts = [{"type": "text", "content": "Look"}, image, {"type": "scent", "of": "rye"}]
    attributes = model("genai", [], reply("Nice"))
    attributes["gen_ai.input.messages"] = [{"role": "user", "parts": parts}]
    timeline = open_spans(tmp_path, [span(1, None, 0, 1, "chat", attributes)]).timeline()
    assert "[scent] rye" in said(timeline)[0][1]
    sent = unspool.to_provider(timeline.at("end").messages, "anthropic")
    assert sent[0]["content"][-1]["source"]["data"] == "QUJD"


def test_a_providers_blocks_in_old_openllmetry_are_read(tmp_path):
    used = {"type": "tool_use", "id": "c1", "name": "oven", "input": {}}
    answered = {"type": "tool_result", "tool_use_id": "c1", "content": "hot"}
    talk = [user("Heat"), reply(json.dumps([used])), user(json.dumps([answered]))]
    timeline = open_spans(tmp_path, calls((talk, reply("Done")), dialect="openllmetry")).timeline()
    assert [step.kind for step in timeline.steps()] == ["message", "call", "result", "message"]


def test_unknown_spans_events_and_lines_are_kept_and_found(tmp_path):
    event = {"name": "cache.miss", "attributes": key_values({"key": "rye-7"})}
    query = span(20, 1, 805, 810, "SELECT stock", {"db.system": "sqlite"}, events=[event])
    lines = [
        {"resourceMetrics": []},
        batch(*bakery("genai"), query),
        {"resourceLogs": ["low flour"]},
    ]
    path = write_lines(tmp_path / "mixed.jsonl", lines)
    log = unspool.open(path)
    unknown = [step for step in log.timeline().steps() if step.kind == "unknown"]
    assert [step.record for step in unknown] == [lines[0], query, lines[2]]
    assert (log.problems, log.timeline().at("end").trust) == ([], "exact")
    for word in ("rye-7", "sqlite"):
        assert "SELECT stock" in run_cli("log", path, "--where", word).stdout


def test_a_generic_converters_spelling_and_a_batch_sent_twice_change_nothing(tmp_path):
    expected = everything(open_spans(tmp_path, bakery("genai")))
    text = as_lines([batch(*map(with_base64_ids, bakery("genai")))] * 2)
    text = text.replace('"code": 2', '"code": "STATUS_CODE_ERROR"')
    for key in ("resourceSpans", "scopeSpans", "traceId", "parentSpanId", "stringValue"):
        text = text.replace(key, "".join(f"_{c.lower()}" if c.isupper() else c for c in key))
    (tmp_path / "converted.json").write_text(text)
    assert everything(unspool.open(tmp_path / "converted.json")) == expected


def test_a_bad_span_costs_itself_and_not_its_line_or_other_traces(tmp_path):
    spans, other = bakery("genai"), span(1, None, 0, 1, traceId="cd" * 16)
    spans[2]["spanId"] = "nonsense"
    log = unspool.open(write_lines(tmp_path / "t.jsonl", [batch(other), batch(*spans)]))
    [problem] = log.problems
    assert (problem.line, problem.thread) == (2, TRACE) and "16 hex digits" in problem.message
    assert (len(said(log.timeline(TRACE))), log.timeline(TRACE).at("end").trust) == (7, "uncertain")
    assert log.timeline("cd").at("end").trust == "exact"


def test_a_torn_line_is_reported_once_and_puts_its_traces_in_doubt(tmp_path):
    spans, other = bakery("genai"), span(1, None, 0, 1, traceId="cd" * 16)
    torn = json.dumps(batch(spans[1], other))[:-40]
    path = tmp_path / "t.jsonl"
    path.write_text(f"{as_lines([batch(spans[0])])}{torn}\n{as_lines([batch(*spans[2:])])}")
    log = unspool.open(path)
    assert [(p.file, p.line) for p in log.problems] == [(str(path), 2)]
    assert {each.at("end").trust for each in log.timelines.values()} == {"uncertain"}
    assert (len(log.timelines), log.timeline(TRACE).at(2).trust) == (3, "exact")


def test_a_circle_of_parents_ends(tmp_path):
    spans = [span(1, 2, 0, 9), span(2, 1, 0, 9), *calls(([user("Hi")], reply("Hello")))]
    assert len(said(open_spans(tmp_path, spans).timeline())) == 2


def test_a_trace_forks_to_a_chat(tmp_path):
    open_spans(tmp_path, bakery("openinference"))
    out = tmp_path / "fork.json"
    done = run_cli("fork", tmp_path / "spans.jsonl", "--at", 4, "--to", "chat", "--out", out)
    assert done.returncode == 0, done.stderr
    roles = [each["role"] for each in json.loads(out.read_text())]
    assert roles == ["system", "user", "assistant", "tool", "tool"]


def test_a_result_inside_a_langchain_message_is_unwrapped(tmp_path):
    wrapped = {"type": "tool", "data": {"type": "tool", "content": "hot", "tool_call_id": "c2"}}
    spans = calls(([user("Heat")], reply("", OVEN, ("c2", *OVEN[1:]))))
    spans.append(span(3, 1, 60, 70, "oven", tool("openinference", OVEN, json.dumps(wrapped))))
    last = open_spans(tmp_path, spans).timeline().at("end").messages[-1]
    assert (last.content, last.tool_call_id) == ("hot", "c2")


def test_a_tools_span_is_matched_to_a_call_whose_id_adk_made_up(tmp_path):
    asked = model("genai", [user("Bake.")], reply("", ("oven_0", "oven", {"number": 1})))
    ran = tool("genai", ("adk-7f3a", "oven", {"number": 1}), "hot")
    log = open_spans(tmp_path, [span(2, 1, 0, 50, "chat", asked), span(3, 1, 60, 70, "oven", ran)])
    last = log.timeline().at().messages[-1]
    assert (last.tool_call_id, last.content) == ("oven_0", "hot")
