"""Model and tool calls in the attributes of spans: GenAI, OpenInference and old OpenLLMetry.

The first keeps a list of messages as JSON. The other two flatten theirs into numbered attributes.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from unspool.dialects import anthropic, langchain
from unspool.dialects.openai import joined_replies
from unspool.errors import BadRecord
from unspool.model.detached import Shared, evolve, peek
from unspool.model.message import ROLES, Message, ToolCall, content_text
from unspool.model.request import Request
from unspool.values.codec import dumps, parse_embedded
from unspool.values.equality import equal
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

DIALECT = "otel"
# A `chain` is any other step of a framework. `other` is a span that no dialect describes.
Kind = Literal["model", "tool", "agent", "chain", "other"]
# By the JSON of a logged message: what it stands for. Every call repeats the earlier ones.
Known = dict[str, list[Message]]

_KIND_KEYS = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat", "completion", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(("chain", "task", "workflow", "invoke_workflow", "execute_task"), "chain"),
    **dict.fromkeys(("create_agent", "rerank", "reranker", "evaluator", "prompt"), "chain"),
    **dict.fromkeys(("embedding", "embeddings", "retriever", "retrieval", "guardrail"), "chain"),
}
# The attribute that holds a list whole, and then the prefixes of those that hold it flattened.
_INPUT = ("gen_ai.input.messages", "llm.input_messages.", "gen_ai.prompt.")
_OUTPUT = ("gen_ai.output.messages", "llm.output_messages.", "gen_ai.completion.")
_TOOLS = ("gen_ai.tool.definitions", "llm.tools.", "llm.request.functions.")
_USAGE = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "llm.token_count.prompt",
        "gen_ai.usage.prompt_tokens",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "llm.token_count.completion",
        "gen_ai.usage.completion_tokens",
    ),
    "cached_input_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "gen_ai.usage.cache_read_input_tokens",
    ),
}
_RUN = {
    "model": ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model"),
    "provider": ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system"),
    "session_id": ("gen_ai.conversation.id", "session.id"),
}
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments", "input.value")
_RESULT = ("gen_ai.tool.call.result", "tool_response", "output.value", "traceloop.entity.output")
_ROLES = {"developer": "system", "human": "user", "ai": "assistant", "model": "assistant"}
_THOUGHTS = ("thinking", "reasoning")
# Old OpenLLMetry writes a provider's blocks into `content`, as JSON text.
_PROVIDER_BLOCKS = ("text", "image", "image_url", "tool_use", "tool_result", "thinking")


class Exchange(NamedTuple):
    """The messages of a model call. A side that was not recorded is None."""

    system_prompt: str | None = None
    inputs: list[Message] | None = None
    outputs: list[Message] | None = None
    # What is known to be missing, as the end of a sentence about the span.
    gap: str | None = None
    # Whole messages may be missing, and not only their text.
    is_cut: bool = False

    def filled_from(self, outer: "Exchange") -> "Exchange":
        """With what only a second record of the same call has."""
        best = outer if self.gap and not outer.gap and outer.inputs is not None else self
        outputs = best.outputs or self.outputs or outer.outputs
        if outputs and outer.outputs and outer.outputs[0].says_the_same(outputs[0]):
            outputs = outputs if outputs[0].thinking else outer.outputs
        return best._replace(
            system_prompt=best.system_prompt or outer.system_prompt,
            inputs=outer.inputs if best.inputs is None else best.inputs,
            outputs=outputs,
            gap=best.gap or (outer.gap if best.inputs is None else None),
            is_cut=best.is_cut or (best.inputs is None and outer.is_cut),
        )


class ToolRun(NamedTuple):
    """What a tool's span says. Whatever it does not is None."""

    name: str
    call_id: str | None
    arguments: Json
    result: str | None


def kind_of(attributes: JsonObject) -> Kind:
    if attributes.get("logfire.span_type") == "pending_span":
        return "other"  # It only announces a span, whose attributes it copies.
    if named := _text(attributes, _KIND_KEYS):
        return _KINDS.get(named.lower(), "other")
    if "gen_ai.tool.name" in attributes:
        return "tool"
    # The attribute that names the kind may be among those that were dropped.
    return "model" if any(key.startswith(_INPUT + _OUTPUT) for key in attributes) else "other"


def agent_name(attributes: JsonObject) -> str | None:
    return _text(attributes, ("gen_ai.agent.name", "agent.name"))


def run_fields(attributes: JsonObject) -> JsonObject:
    """The fields of the run state that a model call gives."""
    return without_nulls({field: _text(attributes, keys) for field, keys in _RUN.items()})


def usage_of(attributes: JsonObject) -> JsonObject:
    """Token counts under unspool's keys, without those that are not given."""
    found = {}
    for name, keys in _USAGE.items():
        for key in filter(attributes.__contains__, keys):
            value = attributes[key]
            is_digits = type(value) is str and value.isdecimal() and len(value) < 19
            if (count := int(value) if is_digits else lenient(attributes, key, int)) is not None:
                found[name] = count
                break
    return found


def tool_run(attributes: JsonObject, span_name: str) -> ToolRun:
    result = _first(attributes, _RESULT)
    call_id = _text(attributes, ("gen_ai.tool.call.id", "tool.id", "tool_call.id"))
    if message := _langchain_result(result):
        result, call_id = message.content, call_id or message.tool_call_id
    return ToolRun(
        _text(attributes, _TOOL_NAME) or span_name,
        call_id,
        _parsed(_first(attributes, _ARGUMENTS)),
        None if result is None else _result_text(result),
    )


def exchange_of(attributes: JsonObject, known: Known, dropped: int) -> Exchange:
    """`dropped` is how many attributes the span has lost, the oldest first."""
    sides: list[list[Message] | None] = []
    gap = f"has lost {dropped:,} of its attributes to the SDK's limit" if dropped else None
    for keys, role in ((_INPUT, "user"), (_OUTPUT, "assistant")):
        items = _listed(attributes, keys)
        if items is not None and type(items) is not list:
            gap, items = f"has a '{keys[0]}' that is cut short, or is no list", None
        if dropped and items and not lenient(items[0], "role", str):
            items = items[1:]
        sides.append(_messages(items, role, known) if items else None)
    inputs, outputs = sides
    prompts = [_instructions(attributes)]
    while inputs and inputs[0].role == "system":
        prompts.append(inputs.pop(0).content)
    is_cut = gap is not None
    if any(each.extra for each in (*(inputs or ())[-1:], *(outputs or ()))):
        gap = gap or "does not record the text of its messages"
    prompt = "\n\n".join(dict.fromkeys(filter(None, prompts))) or None
    return Exchange(prompt, inputs, outputs, gap, is_cut)


def final_results(attributes: JsonObject, known: Known) -> list[Message]:
    """The tool results that end a run of Pydantic AI. No model call was sent those."""
    items = _parsed(attributes.get("pydantic_ai.all_messages"))
    messages = _messages(items[-1:], "user", known) if type(items) is list else []
    return [each for each in messages if each.tool_call_id]


def request_of(attributes: JsonObject, dropped: int, seconds: float | None) -> Request:
    """Raises `BadRecord` if the input was not recorded."""
    exchange = exchange_of(attributes, {}, dropped)
    if exchange.inputs is None:
        raise BadRecord(f"the span {exchange.gap or 'does not record what the model was sent'}")
    prefix, given = "gen_ai.request.", _parsed(attributes.get("llm.invocation_parameters"))
    parameters = dict(given) if type(given) is dict else {}
    parameters |= {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}
    parameters = without_nulls({"model": attributes.get("llm.model_name"), **parameters})
    listed = _listed(attributes, _TOOLS) or parameters.pop("tools", None)
    tools = dict(map(_tool_definition, listed if type(listed) is list else ()))
    body = _parsed(attributes.get("input.value"))
    if type(body) is not dict or "model" not in body:
        instructions = _parsed(attributes.get("gen_ai.system_instructions"))
        parts = {"system_instructions": instructions, "messages": _listed(attributes, _INPUT)}
        parts |= {"tools": list(tools.values()) or None, "droppedAttributesCount": dropped or None}
        body = without_nulls({**parameters, **parts})
    return Request(body, exchange.system_prompt, exchange.inputs, tools, parameters, seconds)


def call_answered_by(run: ToolRun, calls: Iterable[ToolCall]) -> ToolCall | None:
    """Where the span or the calls have no ids: a call of its tool, by arguments if they tell."""
    # An id that was made from the tool's name, by us or by ADK, is not the one on the span.
    unnamed = (f"{run.name}-", f"{run.name}_") if run.call_id else ""
    named = [call for call in calls if call.name == run.name and call.id.startswith(unnamed)]
    alike = (call for call in named if equal(peek(call, "arguments"), run.arguments))
    return next(alike, named[0] if named else None)


def as_sent(shown: Message, sent: Message) -> Message:
    """A message that was shown before, with the text and calls that a later input gives it.

    An input does not repeat that a tool failed, and often leaves out thinking.
    """
    if shown.tool_call_id is None:
        return shown if shown.says_the_same(sent) else sent
    is_same = equal(parse_embedded(shown.content), parse_embedded(sent.content))
    return shown if is_same else evolve(sent, id=shown.id, name=shown.name, is_error=shown.is_error)


# Attributes


def _first(holder: JsonObject, keys: Sequence[str]) -> Json:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def _text(holder: JsonObject, keys: Sequence[str]) -> str | None:
    for key in keys:
        if type(value := holder.get(key)) is str and value:
            return value
    return None


def _parsed(value: Json) -> Json:
    return parse_embedded(value) if type(value) is str else value


def _listed(attributes: JsonObject, keys: Sequence[str]) -> Json:
    if (whole := attributes.get(keys[0])) is not None:
        return _parsed(whole)
    return _numbered(attributes, keys[1]) or _numbered(attributes, keys[2]) or None


def _numbered(flat: JsonObject, prefix: str) -> list[JsonObject]:
    """For each N of the keys `{prefix}N.rest`, in order, its values by `rest`."""
    items: dict[int, JsonObject] = {}
    for key, value in flat.items():
        if key.startswith(prefix):
            number, _, rest = key[len(prefix) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                # OpenInference repeats the name of each item's type.
                for wrapper in ("message.", "message_content.", "tool_call.", "tool."):
                    rest = rest.removeprefix(wrapper)
                items.setdefault(int(number), {})[rest] = value
    return [items[number] for number in sorted(items)]


def _instructions(attributes: JsonObject) -> str:
    parts = _parsed(given := attributes.get("gen_ai.system_instructions"))
    if type(parts) is not list:
        return content_text(given)
    return "\n".join(content_text(_part_text(p) if type(p) is dict else p) for p in parts)


def _tool_definition(item: Json) -> tuple[str, Json]:
    definition = _parsed(lenient(item, "json_schema", str) or item)
    if schema := lenient(definition, "parameters", str):
        definition = {**definition, "parameters": _parsed(schema)}
    named = lenient(definition, "function", dict) or definition
    return lenient(named, "name", str) or lenient(named, "type", str) or "", definition


# Messages


def _messages(items: list[Json], usual_role: str, known: Known) -> list[Message]:
    found = []
    for item in items:
        if (key := usual_role + dumps(item)) not in known:
            known[key] = list(_read(item, usual_role))
        found += known[key]
    return _with_call_ids(joined_replies(found))


def _read(item: Json, usual_role: str) -> Iterator[Message]:
    if type(item) is not dict:
        yield Message("custom", content_text(item), name="unknown")
        return
    named = lenient(item, "role", str) or usual_role
    role = _ROLES.get(named.lower(), named.lower())
    blocks = _parsed(item.get("content"))
    types = [lenient(each, "type", str) for each in blocks] if type(blocks) is list else []
    if not (types and role != "tool" and all(each in _PROVIDER_BLOCKS for each in types)):
        blocks = None
    elif "tool_result" in types or ("tool_use" in types and not _numbered(item, "tool_calls.")):
        with suppress(BadRecord):
            yield from anthropic.read({"role": role, "content": blocks})
            return
        blocks = None
    spoken: list[JsonObject] = []
    has_results = False
    for part in lenient(item, "parts", list) or _flat_parts(item, role, blocks):
        if lenient(part, "type", str) is None:
            spoken.append({"type": "text", "content": content_text(part)})
        elif part["type"] != "tool_call_response":
            spoken.append(part)
        else:
            if spoken:
                yield _spoken(role, spoken)
            yield _result(part)
            spoken, has_results = [], True
    if spoken or not has_results:
        yield _spoken(role, spoken)


def _flat_parts(item: JsonObject, role: str, blocks: list[Json] | None) -> list[Json]:
    """A flattened message's content, as the parts of a GenAI message."""
    text = [] if item.get("content") is None else [{"type": "text", "content": item["content"]}]
    parts = _numbered(item, "contents.")
    if not any(part.get("type") == "text" for part in parts):
        parts += blocks or text
    if role in ("tool", "function"):
        result = item.get("content", "\n".join(content_text(_part_text(p)) for p in parts))
        names = {"id": item.get("tool_call_id"), "name": item.get("name")}
        return [{"type": "tool_call_response", "result": result, **names}]
    calls = (
        {key.removeprefix("function."): value for key, value in call.items()}
        for call in _numbered(item, "tool_calls.")
    )
    others = [part for part in parts if part.get("type") != "tool_use"]
    return [*others, *({**call, "type": "tool_call"} for call in calls)]


def _part_text(part: JsonObject) -> Json:
    return _first(part, ("content", "text", "thinking"))


def _spoken(role: str, parts: list[JsonObject]) -> Message:
    blocks, calls, thoughts, is_withheld = [], [], [], False
    for part in parts:
        if part["type"] == "tool_call":
            id, name = lenient(part, "id", str) or "", lenient(part, "name", str) or "unknown"
            calls.append(ToolCall(id, name, Shared(_parsed(part.get("arguments")))))
        elif part["type"] in _THOUGHTS:
            thoughts.append(content_text(_part_text(part)))
        elif part["type"] != "text":
            blocks.append(_image(part) or part)
        elif (text := _part_text(part)) is None:
            is_withheld = True
        elif text != "":
            blocks.append({"type": "text", "text": content_text(text)})
    is_plain = all(block["type"] == "text" for block in blocks)
    return Message(
        role if role in ROLES else "custom",
        content_text(blocks),
        calls,
        name=None if role in ROLES else role,
        thinking="\n\n".join(filter(None, thoughts)) or None,
        dialect=None if is_plain else DIALECT,
        native=Shared(None if is_plain else {"role": role, "content": blocks}),
        extra=Shared({"withheld": True} if is_withheld else {}),
    )


def _image(part: JsonObject) -> JsonObject | None:
    """An image as OpenAI writes one, which every writer of messages takes."""
    media_type = _text(part, ("mime_type", "media_type")) or ""
    if not (media_type.startswith("image/") or "image" in f"{part['type']} {part.get('modality')}"):
        return None
    url = _text(part, ("uri", "url", "image.image.url"))
    if url is None and media_type and (data := lenient(part, "content", str)):
        url = f"data:{media_type};base64,{data}"
    return {"type": "image_url", "image_url": {"url": url}} if url else None


def _result(part: JsonObject) -> Message:
    keys = [key for key in ("result", "response") if key in part]
    return Message(
        "tool",
        _result_text(part[keys[0]]) if keys else "",
        tool_call_id=lenient(part, "id", str) or "",
        name=lenient(part, "name", str),
        extra=Shared({} if keys else {"withheld": True}),
    )


def _langchain_result(result: Json) -> Message | None:
    """LangChain's instrumentors record the whole message that a tool's result is put in."""
    if type(result) is not str or "tool_call_id" not in result:
        return None
    value = parse_embedded(result)
    value = lenient(value, "output", dict) or value
    with suppress(BadRecord):
        if type(value) is dict and langchain.is_serialised(value):
            return message if (message := langchain.read(value)).role == "tool" else None
    return None


def _result_text(result: Json) -> str:
    return result if type(result) is str else dumps(result)


def _with_call_ids(messages: list[Message]) -> list[Message]:
    """Some providers' calls have no ids. They are named for their tool and place in their reply,
    and results pair with them in order.
    """
    waiting: list[str] = []
    for at, message in enumerate(messages):
        if message.tool_calls:
            calls = message.tool_calls
            if not all(call.id for call in calls):
                calls = [evolve(c, id=c.id or f"{c.name}-{n}") for n, c in enumerate(calls, 1)]
                messages[at] = evolve(message, tool_calls=tuple(calls))
            waiting = [call.id for call in calls]
        elif message.tool_call_id == "":
            messages[at] = evolve(message, tool_call_id=waiting.pop(0) if waiting else None)
    return messages
