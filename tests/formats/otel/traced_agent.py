"""A real Pydantic AI agent with a scripted model, which exports its spans as the environment says.

It prints what it ran as JSON: its output, and the tokens that the script served.
"""

import json
import sys

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.usage import RequestUsage

served = []


def scripted(*replies):
    waiting = list(replies)

    def answer(messages, info):
        served.append([100 + 10 * len(served), 7 + len(served)])
        usage = RequestUsage(input_tokens=served[-1][0], output_tokens=served[-1][1])
        return ModelResponse(waiting.pop(0), usage=usage)

    return FunctionModel(answer, model_name="scripted")


librarian = Agent(
    scripted(
        [
            ThinkingPart("The shelf comes first."),
            TextPart("Looking it up."),
            ToolCallPart("shelf_of", {"title": ""}, "c1"),
        ],
        [ToolCallPart("shelf_of", {"title": "Tides"}, "c2")],
        [ToolCallPart("ask_archivist", {"question": "Is Tides on loan?"}, "c3")],
        [TextPart("Tides is on shelf 12, and not on loan.")],
    ),
    name="librarian",
    instructions="You find books.",
)
archivist = Agent(
    scripted([ToolCallPart("loans", {}, "c4")], [TextPart("It is in.")]), name="archivist"
)


@librarian.tool_plain
def shelf_of(title: str) -> dict:
    if not title:
        raise ModelRetry("the title is empty")
    return {"shelf": 12}


@librarian.tool_plain
async def ask_archivist(question: str) -> str:
    return (await archivist.run(question)).output


@archivist.tool_plain
def loans() -> list:
    return ["Dunes"]


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    settings = json.loads(sys.argv[1]) if sys.argv[1:] else {}
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider, **settings))
    result = librarian.run_sync("Where is Tides?")
    provider.shutdown()
    print(json.dumps({"output": result.output, "served": served}))
