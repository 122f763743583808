"""Scripted logs with times and token counts."""

import json

from support import say, write_lines
from unspool.storage.prices import prices_file
from unspool.values.times import from_unix

MODEL = "claude-sonnet-4-5"


def at(second):
    return from_unix(1_767_268_800 + second)


def prompt(second, text):
    return say("user", text, time=at(second))


def reply(second, sent, received, calls=None, model=MODEL, **cache):
    usage = {"input_tokens": sent, "output_tokens": received, **cache}
    made = [{"id": id, "name": name, "arguments": {}} for id, name in (calls or {}).items()]
    return say("assistant", "ok", time=at(second), model=model, usage=usage, tool_calls=made)


def result(second, call_id, text):
    return say("tool", text, time=at(second), tool_call_id=call_id)


def write_prices(prices):
    path = prices_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(prices if isinstance(prices, str) else json.dumps(prices), encoding="utf-8")
    return path


def claude_lines(entries, **shared):
    """Each entry is a second, the content, and for a reply the tokens that it was sent."""
    for number, (second, content, *sent) in enumerate(entries):
        role = "assistant" if sent else "user"
        id = f"{shared.get('agentId', 'main')}-{number}"
        message = {"role": role, "content": content}
        if sent:
            usage = {"input_tokens": sent[0], "output_tokens": 100}
            stop = "tool_use" if content[0]["type"] == "tool_use" else "end_turn"
            message |= {"id": id, "model": MODEL, "usage": usage, "stop_reason": stop}
        parent = f"{shared.get('agentId', 'main')}-{number - 1}" if number else None
        line = {"type": role, "uuid": id, "parentUuid": parent, "timestamp": at(second)}
        yield line | {"sessionId": "s1", "isSidechain": False, "message": message} | shared


def session(folder):
    """A Claude Code session. Its second turn costs most; with the sub-agent, its third does."""
    done = [{"type": "text", "text": "Done."}]

    def use(id, name, **arguments):
        return [{"type": "tool_use", "id": id, "name": name, "input": arguments}]

    def answer(id, text):
        return [{"type": "tool_result", "tool_use_id": id, "content": text}]

    main = [
        *((0, "Say hello"), (2, done, 1000)),
        *((600, "Read the log"), (601, use("a", "Bash", command="cat big.log"), 2000)),
        *((605, answer("a", "line\n" * 9000)), (610, done, 88_000)),
        *((900, "Get a review"), (901, use("b", "Agent", prompt="Review it"), 3000)),
        *((960, answer("b", "Fine.")), (962, done, 4000)),
    ]
    agents = folder / "s1" / "subagents"
    agents.mkdir(parents=True)
    (agents / "agent-r1.meta.json").write_text(json.dumps({"toolUseId": "b"}))
    review = [(902, "Review it"), (958, done, 150_000)]
    write_lines(agents / "agent-r1.jsonl", claude_lines(review, agentId="r1", isSidechain=True))
    return write_lines(folder / "s1.jsonl", claude_lines(main))
