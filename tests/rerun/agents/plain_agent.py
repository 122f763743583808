"""An agent on the standard library alone, which starts much faster than one on an SDK."""

import json
import os
import urllib.error
import urllib.request


def post(body, path="/chat/completions", base=None):
    url = (base or os.environ["OPENAI_BASE_URL"]) + path
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(url, json.dumps({"model": "m", **body}).encode(), headers)
    return urllib.request.urlopen(request)


def complete(messages, **more):
    for attempts_left in (2, 1, 0):
        try:
            with post({"messages": messages, **more}) as response:
                return json.load(response)["choices"][0]["message"]
        except urllib.error.HTTPError as error:
            if error.code != 429 or not attempts_left:
                raise SystemExit(f"{error.code}: {error.read().decode()}") from None
    return None


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def get_order(order):
    return {"order": order, "total": 4999 if order == "A-1" else 12}


def refund(amount):
    with open("paid.txt", "a") as file:
        file.write(f"{amount}\n")
    return {"refunded": amount}


def loop(messages, tools=(get_order, refund), sent=lambda messages: messages):
    named = {tool.__name__: tool for tool in tools}
    offered = [{"type": "function", "function": {"name": name}} for name in named]
    while True:
        messages.append(reply := complete(sent(messages), tools=offered))
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            result = named[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            text = result if isinstance(result, str) else json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})


if __name__ == "__main__":
    print(loop([system("Be brief."), user("Refund order A-1.")]))
