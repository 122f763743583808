"""A strict model provider on loopback: Chat Completions, Responses and Anthropic Messages.

A `script` decides each reply from the conversation. The provider refuses what the real ones do:
a wrong key, a result with no call, a call with no result, an unknown id, a changed signature.
"""

import gzip
import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-scripted-0123456789abcdef"


@dataclass
class Seen:
    """A request in one shape. `turns` are (role, text) or ("call", id, name, arguments)."""

    api: str
    body: dict
    system: str
    turns: list

    @property
    def results(self):
        return [turn[2] for turn in self.turns if turn[0] == "result"]

    @property
    def calls(self):
        return [turn[2:] for turn in self.turns if turn[0] == "call"]

    @property
    def asked(self):
        return [turn[1] for turn in self.turns if turn[0] == "user"]


@dataclass
class Reply:
    text: str = ""
    # Each a name and its arguments.
    calls: list = field(default_factory=list)
    status: int = 200
    # Cut the connection after this many events.
    break_after: int | None = None
    # Called before each event of a stream, with its number.
    before_event: object = None
    call_id: str | None = None


class Refused(Exception):
    pass


def refund_script(seen):
    if not seen.results:
        return Reply("Let me look.", [("get_order", {"order": "A-1"})])
    if len(seen.results) == 1:
        return Reply(calls=[("refund", {"amount": json.loads(seen.results[0])["total"]})])
    amount = json.loads(seen.results[1])["refunded"]
    return Reply(f"Refunded {amount} for you. [{seen.body['model']}; {seen.system}]")


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def pieces(text, size=5):
    return [text[at : at + size] for at in range(0, len(text), size)]


class Provider:
    def __init__(self, script=refund_script, context=None):
        self.script, self.seen, self.refusals, self.others = script, [], [], []
        # What the Responses API remembers, by response id.
        self.stored = {}
        self._ids = itertools.count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if context:
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if context else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def environment(self):
        urls = {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url}
        return urls | {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def new_id(self, prefix):
        return f"{prefix}_{next(self._ids):08}"

    def read(self, api, body):
        system, turns = getattr(self, f"_read_{api}")(body)
        waiting = set()
        for turn in turns:
            if turn[0] == "call":
                waiting.add(turn[1])
            elif turn[0] == "result" and turn[1] not in waiting:
                raise Refused(f"no call has the id {turn[1]}")
            elif turn[0] == "result":
                waiting.remove(turn[1])
            elif turn[0] == "user" and waiting:
                raise Refused(f"{waiting} have no results")
        if waiting:
            raise Refused(f"{waiting} have no results")
        return Seen(api, body, system, turns)

    def _read_chat(self, body):
        system, turns = "", []
        for message in body["messages"]:
            text = text_of(message.get("content"))
            if message["role"] in ("system", "developer"):
                system += text
            elif message["role"] == "tool":
                turns.append(("result", message["tool_call_id"], text))
            else:
                turns.append((message["role"], text))
            for call in message.get("tool_calls") or ():
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                turns.append(("call", call["id"], name, json.loads(arguments)))
        return system, turns

    def _read_anthropic(self, body):
        turns = []
        for message in body["messages"]:
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            if message["role"] == "assistant" and blocks[0].get("signature") != "signed":
                raise Refused("a reply must come back with its signed thinking")
            for block in blocks:
                if block["type"] == "tool_use":
                    turns.append(("call", block["id"], block["name"], block["input"]))
                elif block["type"] == "tool_result":
                    turns.append(("result", block["tool_use_id"], text_of(block["content"])))
                elif block["type"] == "text":
                    turns.append((message["role"], block["text"]))
        return text_of(body.get("system")), turns

    def _read_responses(self, body):
        previous = body.get("previous_response_id")
        if previous and previous not in self.stored:
            raise Refused(f"there is no response {previous}")
        system, turns = body.get("instructions") or "", list(self.stored.get(previous, ()))
        items = body["input"]
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            kind = item.get("type", "message")
            if kind == "function_call":
                turns.append(("call", item["call_id"], item["name"], json.loads(item["arguments"])))
            elif kind == "function_call_output":
                turns.append(("result", item["call_id"], text_of(item["output"])))
            elif kind == "reasoning":
                if item.get("encrypted_content") != "sealed":
                    raise Refused("a reasoning item must come back whole")
            elif kind != "message":
                raise Refused(f"there is no item {item.get('id')}")
            elif item["role"] in ("system", "developer"):
                system += text_of(item["content"])
            else:
                turns.append((item["role"], text_of(item["content"])))
        return system, turns

    # Each of these gives the whole response, and the events that stream it.

    def chat(self, seen, text, calls):
        top = {"id": self.new_id("chatcmpl"), "created": 1, "model": seen.body["model"]}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        finish, message = "tool_calls" if calls else "stop", {"role": "assistant", "content": text}
        deltas = [{"role": "assistant", "content": ""}, *({"content": it} for it in pieces(text))]
        for index, (call_id, name, arguments) in enumerate(calls):
            call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
            deltas.append({"tool_calls": [call | {"index": index}]})
            parts = ({"index": index, "function": {"arguments": it}} for it in pieces(arguments))
            deltas += [{"tool_calls": [part]} for part in parts]
            whole = call | {"function": {"name": name, "arguments": arguments}}
            message.setdefault("tool_calls", []).append(whole)
        chunk = top | {"object": "chat.completion.chunk"}
        ends = [*((delta, None) for delta in deltas), ({}, finish)]
        events = [
            chunk | {"choices": [{"index": 0, "delta": d, "finish_reason": f}]} for d, f in ends
        ]
        if (seen.body.get("stream_options") or {}).get("include_usage"):
            events.append(chunk | {"choices": [], "usage": usage})
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return top | {"object": "chat.completion", "choices": choices, "usage": usage}, [
            *events,
            "[DONE]",
        ]

    def anthropic(self, seen, text, calls):
        start = {"id": self.new_id("msg"), "type": "message", "role": "assistant", "content": []}
        start |= {"model": seen.body["model"], "stop_reason": None, "stop_sequence": None}
        start["usage"] = {"input_tokens": 100, "output_tokens": 1}
        thought = [
            ("thinking_delta", "thinking", "Hm."),
            ("signature_delta", "signature", "signed"),
        ]
        empty = {"type": "thinking", "thinking": "", "signature": ""}
        blocks = [(empty, thought, {"thinking": "Hm.", "signature": "signed"})]
        if text:
            parts = [("text_delta", "text", it) for it in pieces(text)]
            blocks.append(({"type": "text", "text": ""}, parts, {"text": text}))
        for call_id, name, arguments in calls:
            parts = [("input_json_delta", "partial_json", it) for it in pieces(arguments)]
            empty = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            blocks.append((empty, parts, {"input": json.loads(arguments)}))
        events = [{"type": "message_start", "message": start}, {"type": "ping"}]
        for index, (empty, parts, _) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            for kind, key, part in parts:
                delta = {"type": kind, key: part}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}})
        whole = start | stop | {"content": [empty | filled for empty, _, filled in blocks]}
        whole["usage"] = {"input_tokens": 100, "output_tokens": 10}
        return whole, [*events, {"type": "message_stop"}]

    def responses(self, seen, text, calls):
        start = {"id": self.new_id("resp"), "object": "response", "created_at": 1, "output": []}
        start |= {"model": seen.body["model"], "status": "in_progress", "tool_choice": "auto"}
        start |= {"tools": seen.body.get("tools", []), "parallel_tool_calls": True}
        events, output = [{"type": "response.created", "response": start}], []

        def add(empty, inner, whole):
            index = {"output_index": len(output)}
            events.append({"type": "response.output_item.added", **index, "item": empty})
            events.extend(each | index | {"item_id": empty["id"]} for each in inner)
            output.append(empty | whole)
            events.append({"type": "response.output_item.done", **index, "item": output[-1]})

        thought = {"id": self.new_id("rs"), "type": "reasoning", "summary": []}
        add(thought, [], {"encrypted_content": "sealed"})
        if text:
            part = {"type": "output_text", "text": text, "annotations": []}
            inner = [{"type": "response.content_part.added", "part": part | {"text": ""}}]
            inner += [{"type": "response.output_text.delta", "delta": it} for it in pieces(text)]
            inner.append({"type": "response.output_text.done", "text": text})
            inner.append({"type": "response.content_part.done", "part": part})
            empty = {
                "id": self.new_id("msg"),
                "type": "message",
                "role": "assistant",
                "content": [],
            }
            inner = [each | {"content_index": 0, "logprobs": []} for each in inner]
            add(
                empty | {"status": "in_progress"}, inner, {"content": [part], "status": "completed"}
            )
        for call_id, name, arguments in calls:
            kind = "response.function_call_arguments"
            inner = [{"type": f"{kind}.delta", "delta": it} for it in pieces(arguments)]
            inner.append({"type": f"{kind}.done", "arguments": arguments, "name": name})
            empty = {"id": self.new_id("fc"), "type": "function_call", "call_id": call_id}
            add(empty | {"name": name, "arguments": ""}, inner, {"arguments": arguments})
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        whole = start | {"status": "completed", "output": output, "usage": usage}
        events.append({"type": "response.completed", "response": whole})
        made = [("call", call_id, name, json.loads(text)) for call_id, name, text in calls]
        self.stored[start["id"]] = [*seen.turns, ("assistant", text), *made]
        return whole, [each | {"sequence_number": at} for at, each in enumerate(events)]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A client that hangs up is part of several tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    _APIS = {  # noqa: RUF012
        "/v1/chat/completions": "chat",
        "/v1/responses": "responses",
        "/v1/messages": "anthropic",
    }

    def log_message(self, *_):
        pass

    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        key = self.headers.get("x-api-key") or self.headers.get("authorization", "")
        if (api := self._APIS.get(self.path.partition("?")[0])) is None:
            provider.others.append(self.path)
            return self._whole(200, {"data": []})
        if key.removeprefix("Bearer ") != KEY:
            provider.refusals.append(key)
            return self._whole(401, {"error": {"message": f"Incorrect API key: {key}"}})
        try:
            seen = provider.read(api, body)
        except (Refused, KeyError) as error:
            provider.refusals.append(repr(error))
            return self._whole(400, {"error": {"message": repr(error)}})
        provider.seen.append(seen)
        reply = provider.script(seen)
        if reply.status != 200:
            return self._whole(reply.status, {"error": {"message": reply.text}})
        calls = [
            (reply.call_id or provider.new_id("call"), name, json.dumps(arguments))
            for name, arguments in reply.calls
        ]
        whole, events = getattr(provider, api)(seen, reply.text, calls)
        return self._stream(events, reply) if body.get("stream") else self._whole(200, whole)

    def _whole(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        if "gzip" in self.headers.get("accept-encoding", ""):
            data = gzip.compress(data, 1)
            self.send_header("content-encoding", "gzip")
        self.send_header("content-type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events, reply):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for number, event in enumerate(events):
            if number == reply.break_after:
                self.close_connection = True
                return
            if reply.before_event:
                reply.before_event(number)
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
