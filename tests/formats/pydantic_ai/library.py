"""A scripted lending library on the real Pydantic AI. Run it to write fixtures/logs/pydantic-ai."""

import sys
import textwrap
from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, ModelRetry
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

# Its base64 differs between the standard and the URL-safe alphabet.
COVER = b"\x89PNG\xfb\xff\xfe\xfb\xef"


class Loan(BaseModel):
    title: str
    days: int


class Library:
    """An agent whose model answers from `replies`. `sent` has each history that the model got."""

    def __init__(self, **options):
        self.replies, self.sent, self.looked_up = [], [], []
        outputs = [str, Loan, DeferredToolRequests]
        model = FunctionModel(self._answer, model_name="scripted")
        self.agent = Agent(model, output_type=outputs, **options)

        @self.agent.tool_plain
        async def find(title: str) -> dict:
            self.looked_up.append(title)
            if title.islower():
                raise ModelRetry("titles start with a capital")
            return {"title": title, "shelf": 4}

        @self.agent.tool_plain(requires_approval=True)
        async def waive_fine() -> str:
            return "waived"

    async def _answer(self, messages, info):
        self.sent.append(ModelMessagesTypeAdapter.dump_python(messages, mode="json"))
        usage = RequestUsage(input_tokens=100, cache_read_tokens=40, output_tokens=10)
        return ModelResponse(self.replies.pop(0) if self.replies else [TextPart("Ok")], usage=usage)

    def run(self, prompt, *replies, history=None):
        self.replies += replies
        return self.agent.run_sync(prompt, message_history=history).all_messages()

    def resume(self, advice):
        """Run the code in a fork's advice, and return the first history that the model got."""
        *loading, running = (line for line in advice.split("\n") if line.startswith("  "))
        names = {"ModelMessagesTypeAdapter": ModelMessagesTypeAdapter, "Path": Path}
        names["agent"], self.sent, self.looked_up = self.agent, [], []
        exec(textwrap.dedent("\n".join([*loading, f"  result = {running.strip()}"])), names)
        self.result = names["result"]
        return self.sent[0] if self.sent else None


def write_fixtures(folder):
    library = Library(system_prompt="You lend books.", instructions="Whisper.")
    finds = [ToolCallPart("find", {"title": "Emma"}), ToolCallPart("find", '{"title": "kim"}')]
    first = [ThinkingPart("Two titles."), TextPart("Looking."), *finds]
    history = library.run("Have you Emma or Kim?", first, [TextPart("Emma is on shelf 4.")])
    picture = ["Is it this one?", BinaryContent(COVER, media_type="image/png")]
    history = library.run(picture, [TextPart("That is it.")], history=history)
    loan = ToolCallPart("final_result", {"title": "Emma", "days": 21})
    history = library.run("I will take it.", [loan], history=history)
    (folder / "loan.json").write_bytes(ModelMessagesTypeAdapter.dump_json(history))
    both = [ToolCallPart("find", {"title": "Emma"}), ToolCallPart("waive_fine", {})]
    history = Library().run("Emma is late; let me off.", both)
    (folder / "fine.json").write_bytes(ModelMessagesTypeAdapter.dump_json(history))


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
