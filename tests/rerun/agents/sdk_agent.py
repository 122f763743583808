"""One refund agent on each SDK. Usage: sdk_agent.py NAME stream|whole"""

import asyncio
import json
import os
import sys

PROMPT, QUESTION = "Be brief.", "Refund order A-1."
STREAMS = sys.argv[2] == "stream"


def get_order(order: str) -> str:
    """Look an order up."""
    return json.dumps({"order": order, "total": 4999 if order == "A-1" else 12})


def refund(amount: float) -> str:
    """Pay an amount back."""
    return json.dumps({"refunded": float(amount)})


TOOLS = {"get_order": get_order, "refund": refund}
SCHEMA = {"type": "object", "properties": {}}


def openai_chat():
    import openai

    # A base URL in the code, which no variable can override.
    client = openai.OpenAI(base_url=os.environ["URL_IN_THE_CODE"] + "/v1")
    tools = [{"type": "function", "function": {"name": it, "parameters": SCHEMA}} for it in TOOLS]
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": QUESTION}]
    while True:
        asked = {"model": "m", "messages": messages, "tools": tools}
        if STREAMS:
            with client.chat.completions.stream(**asked) as stream:
                reply = stream.get_final_completion().choices[0].message
        else:
            reply = client.chat.completions.create(**asked).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def openai_chained():
    import openai

    client = openai.OpenAI()
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOLS]
    asked = {"model": "m", "instructions": PROMPT, "tools": tools, "input": QUESTION}
    while True:
        if STREAMS:
            with client.responses.stream(**asked) as stream:
                response = stream.get_final_response()
        else:
            response = client.responses.create(**asked)
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        outputs = [(it.call_id, TOOLS[it.name](**json.loads(it.arguments))) for it in calls]
        items = [{"type": "function_call_output", "call_id": i, "output": o} for i, o in outputs]
        asked |= {"previous_response_id": response.id, "input": items}


def anthropic():
    import anthropic

    client, messages = anthropic.Anthropic(), [{"role": "user", "content": QUESTION}]
    tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
    while True:
        asked = {"model": "m", "max_tokens": 99, "system": PROMPT, "tools": tools}
        if STREAMS:
            with client.messages.stream(**asked, messages=messages) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**asked, messages=messages)
        if reply.stop_reason != "tool_use":
            return reply.content[-1].text
        calls = [block for block in reply.content if block.type == "tool_use"]
        outputs = [(call.id, TOOLS[call.name](**call.input)) for call in calls]
        results = [{"type": "tool_result", "tool_use_id": i, "content": o} for i, o in outputs]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})


async def openai_agents():
    import agents

    tools = list(map(agents.function_tool, TOOLS.values()))
    agent = agents.Agent(name="refunds", instructions=PROMPT, model="m", tools=tools)
    if not STREAMS:
        return (await agents.Runner.run(agent, QUESTION)).final_output
    result = agents.Runner.run_streamed(agent, QUESTION)
    async for _ in result.stream_events():
        pass
    return result.final_output


def langchain():
    from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", streaming=STREAMS).bind_tools(list(TOOLS.values()))
    messages = [SystemMessage(PROMPT), HumanMessage(QUESTION)]
    while True:
        messages.append(reply := model.invoke(messages))
        if not reply.tool_calls:
            return reply.content
        for call in reply.tool_calls:
            result = TOOLS[call["name"]](**call["args"])
            messages.append(ToolMessage(result, tool_call_id=call["id"]))


async def pydantic_ai():
    from pydantic_ai import Agent

    async def consume(_, events):
        async for _ in events:
            pass

    agent = Agent("openai-responses:m", instructions=PROMPT, tools=list(TOOLS.values()))
    return (await agent.run(QUESTION, event_stream_handler=consume if STREAMS else None)).output


answer = globals()[sys.argv[1]]()
print(asyncio.run(answer) if asyncio.iscoroutine(answer) else answer)
