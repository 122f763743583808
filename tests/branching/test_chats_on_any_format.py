import pytest

import unspool
from support import call, header, json_rows, put, run_cli, say, write_lines
from unspool import ChatSource, CreateChatParams, create_chat


@pytest.fixture
def path(tmp_path):
    first = [say("user", "one"), put("/n", 1), say("assistant", "done")]
    return write_lines(tmp_path / "t.jsonl", [header(), *first, say("user", "two"), call("c", "f")])


def test_a_fork_by_turn_copies_through_that_turn(path):
    params = CreateChatParams("s", "new", "three", ChatSource.fork("t", "1"), ["file:///ignored"])
    chat = create_chat(unspool.open(path), params)
    assert ([each.content for each in chat.messages], chat.state) == (
        ["one", "done", "three"],
        {"n": 1},
    )
    assert chat.metadata == {"origin": {"thread": "t", "step": 3, "kind": "fork", "turn": "1"}}
    assert CreateChatParams.from_json(params.to_json()) == params


def test_a_side_chat_may_start_in_the_active_turn_and_has_no_turns(path):
    source = ChatSource.side_chat("t", "2", " two\n", "p1")
    chat = create_chat(unspool.open(path), CreateChatParams("s", "new", source=source))
    assert (chat.messages, len(chat.metadata["context"])) == ((), 4)
    assert chat.metadata["origin"]["selection"] == {"text": " two\n", "responsePartId": "p1"}


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        (lambda: ChatSource.fork("t", "2"), "needs a completed turn"),
        (lambda: ChatSource.fork("t", "9"), "the source turn must exist"),
        (lambda: ChatSource.fork("nobody", "1"), "the source chat must exist"),
        (lambda: ChatSource.side_chat("t", "1", ""), "must not be empty"),
        (lambda: ChatSource("merge", "t", "1"), "must be fork or sideChat"),
    ],
)
def test_each_refusal_names_its_rule(path, source, rule):
    with pytest.raises(unspool.UnspoolError, match=rule):
        create_chat(unspool.open(path), CreateChatParams("s", "new", source=source()))


def test_the_command_keeps_the_same_rules(path):
    assert "needs a completed turn" in run_cli("fork", path, "--at", "turn:2").stderr
    flags = ("--at", "turn:2", "--side-chat", "--selection", " two ", "--json")
    [made] = json_rows(run_cli("fork", path, *flags))
    chat = unspool.open(made["path"]).timeline()
    assert (made["origin"]["kind"], chat.origin.selection) == ("sideChat", {"text": " two "})
    recorder, messages, _ = unspool.Recorder.resume(made["path"])
    recorder.close()
    assert (chat.at("end").messages, len(messages)) == ([], 4)


def test_a_request_takes_its_parts_as_values_or_as_json(path):
    source = ChatSource("sideChat", "t", 1, "done")
    params = CreateChatParams("s", "new", unspool.Message("user", "why?"), source.to_json())
    assert params == CreateChatParams("s", "new", "why?", ChatSource.side_chat("t", "1", "done"))
    assert create_chat(unspool.open(path), params).messages[0].content == "why?"
    with pytest.raises(unspool.UnspoolError, match="a list of strings"):
        CreateChatParams("s", "new", working_directories="file:///one")
