"""OpenAI's Chat Completions, which most other providers and local servers also speak."""

from collections.abc import Iterator

from unspool.rerun.apis.base import Api, Assembler, Cuts, deltas, objects_in
from unspool.values.codec import dumps
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

# Fields that a chunk states whole. Any other text in a delta adds to what came before.
_STATED = ("role", "id", "type", "name", "channel", "format")
_NOT_THE_RESPONSES = ("choices", "object", "obfuscation")


class _Streamed(str):
    """Stands in for a text that is still arriving, and is its name."""


class _ChunkAssembler(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._top: JsonObject = {}
        self._choices: dict[int, JsonObject] = {}
        # By choice: each call, under the index or id that its chunks give.
        self._calls: dict[int, dict[Json, JsonObject]] = {}

    @property
    def is_whole(self) -> bool:
        # Some servers never send [DONE].
        finished = all(choice.get("finish_reason") for choice in self._choices.values())
        return bool(self._choices) and (self.is_done or finished) and self.error is None

    def take(self, event: JsonObject) -> None:
        for key, value in event.items():
            if key not in _NOT_THE_RESPONSES and value not in (None, ""):
                self._top[key] = value
        for part in objects_in(event, "choices"):
            index = lenient(part, "index", int) or 0
            choice = self._choices.setdefault(index, {"index": index, "message": {}})
            delta = lenient(part, "delta", dict) or {}
            fields = {key: value for key, value in delta.items() if key != "tool_calls"}
            self._merge(choice["message"], fields, str(index))
            for call in objects_in(delta, "tool_calls"):
                self._take_call(index, call)
            for key, value in part.items():
                if key == "logprobs" and type(value) is dict:
                    self._merge(choice.setdefault(key, {}), value, f"{index}/{key}")
                elif key not in ("delta", "message") and value is not None:
                    choice[key] = value

    def _take_call(self, choice: int, part: JsonObject) -> None:
        calls = self._calls.setdefault(choice, {})
        index, call_id = lenient(part, "index", int), lenient(part, "id", str)
        # Some servers give no index, and some give every call the same one.
        same = [key for key in calls if key[0] == index and call_id in (None, "", key[1])]
        key = same[-1] if same else (index, call_id)
        call = calls.setdefault(key, {})
        fields = {name: value for name, value in part.items() if name != "index"}
        self._merge(call, fields, f"{choice}/{list(calls).index(key)}")

    def _merge(self, target: JsonObject, delta: JsonObject, name: str) -> None:
        for key, value in delta.items():
            if type(value) is str and key not in _STATED:
                target[key] = _Streamed(f"{name}/{key}")
                self.extend(target[key], value)
            elif type(value) is dict:
                target[key] = lenient(target, key, dict) or {}
                self._merge(target[key], value, name)
            elif type(value) is list and type(target.get(key)) is list:
                target[key] += value
            elif value not in (None, "") or key not in target:
                target[key] = value

    def _joined(self, value: Json) -> Json:
        if type(value) is dict:
            return {key: self._joined(item) for key, item in value.items()}
        return self.text(value) if type(value) is _Streamed else value

    def response(self) -> JsonObject:
        choices = []
        for index, choice in sorted(self._choices.items()):
            message = {"role": "assistant", "content": None, **self._joined(choice["message"])}
            if calls := self._calls.get(index):
                message["tool_calls"] = list(map(self._joined, calls.values()))
            choices.append({"finish_reason": None, **choice, "message": message})
        return {**self._top, "object": "chat.completion", "choices": choices}


class ChatCompletions(Api):
    name = "chat"
    endpoint = "/chat/completions"
    provider = "openai"
    answer_key = "choices"

    def assembler(self) -> Assembler:
        return _ChunkAssembler()

    def events(self, response: JsonObject, cuts: Cuts) -> Iterator[bytes]:
        top = {key: value for key, value in response.items() if key not in ("choices", "usage")}
        top["object"] = "chat.completion.chunk"

        def chunk(*choices: JsonObject, **more: Json) -> bytes:
            return f"data: {dumps({**top, 'choices': choices, **more})}\n\n".encode()

        ending = b""
        for index, choice in enumerate(objects_in(response, "choices")):
            for delta in _deltas_of(lenient(choice, "message", dict) or {}, cuts, index):
                yield chunk({"index": index, "delta": delta, "finish_reason": None})
            rest = {key: value for key, value in choice.items() if key != "message"}
            ending += chunk({**rest, "index": index, "delta": {}})
        if response.get("usage"):
            ending += chunk(usage=response["usage"])
        yield ending + b"data: [DONE]\n\n"

    def answer_items(self, response: JsonObject) -> list[JsonObject]:
        messages = (lenient(each, "message", dict) for each in objects_in(response, "choices")[:1])
        return [{"role": "assistant", "content": None, **each} for each in messages if each]

    def with_text(self, response: JsonObject, text: str) -> JsonObject:
        first, *others = response["choices"]
        dropped = ("tool_calls", "function_call", "refusal", "annotations", "audio")
        kept = {key: value for key, value in first["message"].items() if key not in dropped}
        choice = first | {"message": kept | {"content": text}, "finish_reason": "stop"}
        return response | {"choices": [choice | {"logprobs": None}, *others]}

    def with_result(self, item: JsonObject, call_id: str, text: str) -> JsonObject:
        return item | {"content": text}

    def with_system_prompt(self, body: JsonObject, text: str) -> JsonObject:
        opening, rest = self._without_opening(body)
        role = opening[0]["role"] if opening else "system"
        return body | {"messages": [{"role": role, "content": text}, *rest]}


def _deltas_of(message: JsonObject, cuts: Cuts, index: int) -> Iterator[JsonObject]:
    texts = [key for key, value in message.items() if type(value) is str and key not in _STATED]
    yield {key: "" if key in texts else v for key, v in message.items() if key != "tool_calls"}
    # Reasoning comes before the answer.
    for key in sorted(texts, key=lambda key: key == "content"):
        yield from ({key: delta} for delta in deltas(message[key], cuts, f"{index}/{key}"))
    for at, call in enumerate(objects_in(message, "tool_calls")):
        kind, field = ("custom", "input") if "custom" in call else ("function", "arguments")
        inner = lenient(call, kind, dict) or {}
        text = lenient(inner, field, str)
        opening = call if text is None else call | {kind: inner | {field: ""}}
        yield {"tool_calls": [{**opening, "index": at}]}
        for delta in deltas(text or "", cuts, f"{index}/{at}/{field}"):
            yield {"tool_calls": [{"index": at, kind: {field: delta}}]}
