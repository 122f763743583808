"""Scripted spans in each dialect. Messages are given as `user`, `reply` and `result` make them."""

import json
from base64 import b64encode

import pytest

import unspool
from support import write_lines

TRACE = "ab" * 16
DIALECTS = ("genai", "openinference", "openllmetry")
_EPOCH = 1_780_000_000_000


def system(text):
    return {"role": "system", "text": text}


def user(text):
    return {"role": "user", "text": text}


def reply(text, *calls):
    """Each call is its id, tool and arguments."""
    return {"role": "assistant", "text": text, "calls": calls}


def result(call_id, text):
    return {"role": "tool", "text": text, "answers": call_id}


def any_value(value):
    if type(value) is list:
        return {"arrayValue": {"values": list(map(any_value, value))}}
    if type(value) is dict:
        return {"kvlistValue": {"values": key_values(value)}}
    return {"intValue": str(value)} if type(value) is int else {"stringValue": value}


def key_values(attributes):
    return [{"key": k, "value": any_value(v)} for k, v in attributes.items() if v is not None]


def span(id, parent, start, end, name="work", attributes=None, *, error=None, **fields):
    """Ids are numbers, and times milliseconds."""
    return {
        "traceId": TRACE,
        "spanId": f"{id:016x}",
        **({"parentSpanId": f"{parent:016x}"} if parent else {}),
        "name": name,
        "startTimeUnixNano": f"{_EPOCH + start}000000",
        "endTimeUnixNano": f"{_EPOCH + end}000000",
        "attributes": key_values(attributes or {}),
        **({"status": {"code": 2, "message": error}} if error else {}),
        **fields,
    }


def _parts(message):
    if "answers" in message:
        part = {"type": "tool_call_response", "id": message["answers"], "result": message["text"]}
        return {"role": "user", "parts": [part]}
    parts = [{"type": "text", "content": message["text"]}] if message["text"] else []
    for id, name, arguments in message.get("calls", ()):
        parts.append({"type": "tool_call", "id": id, "name": name, "arguments": arguments})
    return {"role": message["role"], "parts": parts}


def _flat(prefix, messages, *, wrapped):
    inner, call, function = ("message.", "tool_call.", "function.") if wrapped else ("", "", "")
    flat = {}
    for number, message in enumerate(messages):
        at = f"{prefix}.{number}.{inner}"
        flat |= {f"{at}role": message["role"], f"{at}content": message["text"] or None}
        flat[f"{at}tool_call_id"] = message.get("answers")
        for index, (id, name, arguments) in enumerate(message.get("calls", ())):
            within = f"{at}tool_calls.{index}.{call}"
            flat |= {f"{within}id": id, f"{within}{function}name": name}
            flat[f"{within}{function}arguments"] = json.dumps(arguments)
    return flat


def model(dialect, inputs, answer=None, tokens=(10, 2)):
    """The attributes of a model call."""
    outputs, (prompt, completion) = ([answer], tokens) if answer else ([], (None, None))
    if dialect == "genai":
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "scripted",
            "gen_ai.request.seed": 7,
            "gen_ai.tool.definitions": '[{"type": "function", "name": "oven"}]',
            "gen_ai.input.messages": json.dumps(list(map(_parts, inputs))) if inputs else None,
            "gen_ai.output.messages": json.dumps(list(map(_parts, outputs))) if outputs else None,
            "gen_ai.usage.input_tokens": prompt,
            "gen_ai.usage.output_tokens": completion,
        }
    if dialect == "openinference":
        return {
            **_flat("llm.input_messages", inputs, wrapped=True),
            **_flat("llm.output_messages", outputs, wrapped=True),
            "llm.model_name": "scripted",
            "llm.invocation_parameters": '{"seed": 7}',
            "llm.tools.0.tool.json_schema": '{"type": "function", "function": {"name": "oven"}}',
            "llm.token_count.prompt": prompt,
            "llm.token_count.completion": completion,
            "openinference.span.kind": "LLM",
        }
    return {
        "llm.request.type": "chat",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.seed": 7,
        "llm.request.functions.0.name": "oven",
        **_flat("gen_ai.prompt", inputs, wrapped=False),
        **_flat("gen_ai.completion", outputs, wrapped=False),
        "gen_ai.usage.prompt_tokens": prompt,
        "gen_ai.usage.completion_tokens": completion,
    }


def tool(dialect, call, text):
    id, name, arguments = call
    if dialect == "openinference":
        told = {"tool.name": name, "input.value": json.dumps(arguments), "output.value": text}
        return {"openinference.span.kind": "TOOL", **told}
    told = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": id, "gen_ai.tool.call.result": text}
    return {"gen_ai.operation.name": "execute_tool", **told}


def agent(dialect, name):
    return {
        "genai": {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name},
        "openinference": {"openinference.span.kind": "AGENT", "agent.name": name},
    }.get(dialect, {})


def bakery(dialect):
    """A baker heats two ovens at once, one of which fails, and asks a miller. Children first."""
    ovens = [("c1", "oven", {"number": 1}), ("c2", "oven", {"number": 2})]
    ask = ("c3", "ask_miller", {"about": "rye"})
    talk = [system("You bake."), user("Bake rye."), reply("Heating.", *ovens)]
    talk += [result("c1", "hot"), result("c2", "no gas"), reply("", ask)]
    talk += [result("c3", "Two sacks."), reply("Baked.")]
    aside = [system("You mill."), user("Any rye?"), reply("Two sacks.")]
    has_tools = dialect != "openllmetry"
    spans = [
        span(2, 1, 10, 110, "chat", model(dialect, talk[:2], talk[2])),
        span(4, 1, 121, 130, "oven", tool(dialect, ovens[1], "no gas"), error="no gas"),
        span(3, 1, 120, 370, "oven", tool(dialect, ovens[0], "hot")),
        span(5, 1, 400, 500, "chat", model(dialect, talk[:5], talk[5], (20, 3))),
        span(8, 7, 530, 600, "chat", model(dialect, aside[:2], aside[2], (5, 1))),
        span(7, 6 if has_tools else 1, 520, 610, "miller", agent(dialect, "miller")),
        span(6, 1, 510, 620, "ask_miller", tool(dialect, ask, "Two sacks.")),
        span(9, 1, 700, 800, "chat", model(dialect, talk[:7], talk[7], (30, 4))),
        span(1, None, 0, 900, "baker", agent(dialect, "baker")),
    ]
    return [each for each in spans if has_tools or each["name"] not in ("oven", "ask_miller")]


def batch(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def with_base64_ids(one):
    ids = (key for key in ("traceId", "spanId", "parentSpanId") if key in one)
    return one | {key: b64encode(bytes.fromhex(one[key])).decode() for key in ids}


def as_protobuf(*spans):
    traces = pytest.importorskip("opentelemetry.proto.trace.v1.trace_pb2")
    from google.protobuf.json_format import ParseDict

    return ParseDict(batch(*map(with_base64_ids, spans)), traces.TracesData()).SerializeToString()


def open_spans(folder, spans):
    return unspool.open(write_lines(folder / "spans.jsonl", map(batch, spans)))


def said(timeline, at="end"):
    return [(each.role, each.content) for each in timeline.at(at).messages]


def everything(log):
    """All that a user can see of each thread, but for where its records are."""
    return {
        id: (
            timeline.parent,
            timeline.title,
            [
                (step.kind, step.summary, step.time, step.error, frame.messages, vars(frame.run))
                for step in timeline.steps()
                for frame in [timeline.at(step.number)]
            ],
        )
        for id, timeline in log.timelines.items()
    }


def requests(timeline):
    history = timeline.history
    steps = (each.step for each in history.index.model_calls)
    ask = history.request_source.request
    return [ask(timeline.step(step).record, history.hints[step]) for step in steps]
