"""Conversations read from coding agents' transcripts, written for their providers' APIs."""

from formats.claude_code import transcript_lines as claude
from formats.codex import rollout_lines as codex
from unspool.dialects import to_provider
from unspool.model.message import Message


def test_a_reply_in_several_lines_keeps_its_signature_and_loses_blank_text(tmp_path):
    thought = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}
    lines = [
        claude.prompt("u", None, "go"),
        claude.reply("t", "u", thought, id="m"),
        claude.reply("b", "t", "\n\n", id="m"),
        claude.use("c", "b", "call", id="m"),
    ]
    messages = claude.opened(tmp_path, lines).timeline().at("end").messages
    call = {"type": "tool_use", "id": "call", "name": "Read", "input": {}}
    assert to_provider(messages, "anthropic") == [
        {"role": "user", "content": [{"type": "text", "text": "go"}]},
        {"role": "assistant", "content": [thought, call]},
    ]


def test_a_new_result_has_the_type_that_its_call_needs(tmp_path):
    custom = codex.item("custom_tool_call", call_id="a", name="exec", input="1 + 1")
    log = codex.opened(tmp_path, [codex.meta(), custom, codex.call("b")])
    results = [Message("tool", "2", tool_call_id=call_id) for call_id in "ab"]
    items = to_provider([*log.timeline().at("end").messages, *results], "responses")
    assert [(item["type"], item["call_id"]) for item in items] == [
        ("custom_tool_call", "a"),
        ("function_call", "b"),
        ("custom_tool_call_output", "a"),
        ("function_call_output", "b"),
    ]
