"""A scripted bicycle garage on the real Agents SDK. Run it to write fixtures/logs/openai-agents."""

import ast
import asyncio
import inspect
import json
import sqlite3
import sys
import textwrap
from contextlib import closing
from itertools import count
from pathlib import Path

import agents
import httpx2
from agents import Agent, OpenAIResponsesModel, Runner, SQLiteSession, function_tool
from agents.extensions.memory import AdvancedSQLiteSession
from openai import AsyncOpenAI

agents.set_tracing_disabled(True)
_numbers = count(1)


def text(words):
    block = {"type": "output_text", "text": words, "annotations": []}
    message = {"type": "message", "role": "assistant", "status": "completed", "content": [block]}
    return {"id": f"msg_{next(_numbers)}", **message}


def thought(words):
    summary = [{"type": "summary_text", "text": words}]
    return {"id": f"rs_{next(_numbers)}", "type": "reasoning", "summary": summary}


def call(name, **arguments):
    ids = {"id": f"fc_{(number := next(_numbers))}", "call_id": f"call_{number}"}
    return {**ids, "type": "function_call", "name": name, "arguments": json.dumps(arguments)}


@function_tool
def stock(part: str) -> str:
    if part == "belt":
        raise LookupError(part)
    return f"{len(part)} on the shelf"


class Garage:
    """The agents, on a model that answers from `replies`. `inputs` has what each request held."""

    def __init__(self):
        self.replies, self.inputs = [], []
        transport = httpx2.AsyncClient(transport=httpx2.MockTransport(self._answer))
        client = AsyncOpenAI(api_key="none", base_url="http://model.invalid", http_client=transport)
        model = OpenAIResponsesModel("scripted", client)
        self.mechanic = Agent("Mechanic", model=model, tools=[stock])
        self.desk = Agent("Desk", model=model, tools=[stock], handoffs=[self.mechanic])

    def _answer(self, request):
        self.inputs.append(json.loads(request.content)["input"])
        usage = {
            "input_tokens": 100,
            "output_tokens": 10,
            "total_tokens": 110,
            "input_tokens_details": {"cached_tokens": 40},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        output = self.replies.pop(0) if self.replies else [text("Noted.")]
        body = {"id": "resp", "object": "response", "status": "completed", "model": "scripted"}
        return httpx2.Response(
            200, json={**body, "created_at": 0, "output": output, "usage": usage}
        )

    async def turn(self, session, prompt, *replies):
        self.replies += replies
        result = await Runner.run(self.desk, prompt, session=session)
        if isinstance(session, AdvancedSQLiteSession):
            await session.store_run_usage(result)

    async def resume(self, advice):
        """Run the code in a fork's advice, and return the first input that the model got."""
        code = textwrap.dedent("\n".join(x for x in advice.split("\n") if x.startswith("  ")))
        names = {each.__name__: each for each in (Runner, SQLiteSession, AdvancedSQLiteSession)}
        names["agent"], self.inputs = self.desk, []
        running = eval(compile(code, "advice", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        assert inspect.iscoroutine(running)
        await running
        names["session"].close()
        return self.inputs[0]

    async def repair(self, session):
        checks = [call("stock", part="chain"), call("stock", part="belt")]
        first = [thought("It has a chain or a belt."), text("One moment."), *checks]
        await self.turn(session, "My pedals slip.", first, [text("We have chains.")])
        await self.turn(session, "Fit one.", [call("transfer_to_mechanic")], [text("Ready at 5.")])


async def write_fixtures(folder):
    garage = Garage()
    plain = [SQLiteSession(name, folder / "plain.sqlite") for name in ("pedals", "bell")]
    await garage.turn(plain[1], "Do you sell bells?", [text("Brass ones.")])
    await garage.repair(plain[0])
    await garage.turn(plain[1], "Wrap one up.", [text("Done.")])
    await plain[1].pop_item()
    path = folder / "branches.sqlite"
    advanced = AdvancedSQLiteSession(session_id="chain", db_path=path, create_tables=True)
    await garage.repair(advanced)
    await advanced.create_branch_from_turn(2, "at-home")
    await garage.turn(advanced, "I will fit it myself.", [text("You need a chain tool.")])
    for session in (*plain, advanced):
        session.close()
    for path in folder.glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")


if __name__ == "__main__":
    asyncio.run(write_fixtures(Path(sys.argv[1])))
