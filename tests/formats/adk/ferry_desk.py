"""A scripted ferry desk, run by the real ADK. As a script, it writes the fixtures to a folder."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import DatabaseSessionService
from google.adk.tools import ToolContext
from google.genai import types

APP, USER = "ferry", "ines"
FARES = {"adult": 12, "bicycle": 5, "car": 40}


class ScriptedModel(BaseLlm):
    """Gives its replies in order, then "Noted.", and keeps each request."""

    model: str = "scripted"
    replies: list = []  # noqa: RUF012  (pydantic copies a default)
    requests: list = []  # noqa: RUF012

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request.model_copy(deep=False))
        reply = self.replies.pop(0) if self.replies else [{"text": "Noted."}]
        if isinstance(reply, str):
            yield LlmResponse(error_code="UNAVAILABLE", error_message=reply)
            return
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=50 * len(llm_request.contents),
            candidates_token_count=7,
            thoughts_token_count=3,
        )
        content = types.Content(role="model", parts=reply)
        yield LlmResponse(content=content, usage_metadata=usage, model_version="scripted")


def book(ticket: str, tool_context: ToolContext) -> dict:
    """Add a ticket to the booking."""
    state = tool_context.state
    state["tickets"] = [*state.get("tickets", []), ticket]
    state["fare"] = state.get("fare", 0) + FARES[ticket]
    state["user:last_ticket"] = state["temp:ticket"] = ticket
    state["app:booked"] = state.get("app:booked", 0) + 1
    return {"fare": state["fare"]}


def tide(port: str) -> dict:
    """Look up the tide."""
    return {"error": f"no gauge at {port}"}


def calls(name, **arguments):
    return {"function_call": {"name": name, "args": arguments}}


def desk(model, root="desk", helper="purser", instruction="The fare is <{fare?}>."):
    second = LlmAgent(name=helper, model=model, instruction=instruction, output_key="farewell")
    return LlmAgent(
        name=root, model=model, instruction=instruction, tools=[book, tide], sub_agents=[second]
    )


@asynccontextmanager
async def service_for(path, store):
    if store == "sqlite":
        from google.adk.sessions.sqlite_session_service import SqliteSessionService

        service = SqliteSessionService(str(path))
    else:
        driver = "sqlite" if store == "v0" else "sqlite+aiosqlite"
        service = DatabaseSessionService(f"{driver}:///{path}")
    try:
        yield service
    finally:
        if store != "v0":
            await service.close()


async def turn(runner, session, text, user=USER, **options):
    """Run one invocation, and return its events."""
    message = text and types.Content(role="user", parts=[types.Part(text=text)])
    run = runner.run_async(user_id=user, session_id=session, new_message=message, **options)
    return [event async for event in run]


async def play(service, after_turn=lambda: None):
    """Two sessions: `crossing`, which has a rewind and a transfer, and `storm`, which fails."""
    model = ScriptedModel()
    runner = Runner(app_name=APP, agent=desk(model), session_service=service)

    async def say(session, text, *replies, **options):
        model.replies = list(replies)
        events = await turn(runner, session, text, **options)
        after_turn()
        return events[0].invocation_id

    start = {"route": "north", "fare": 0, "app:harbour": "Skarvik", "user:language": "nb"}
    await service.create_session(app_name=APP, user_id=USER, session_id="crossing", state=start)
    thought = {"text": "Book first, then check the water.", "thought": True}
    both = [thought, calls("book", ticket="adult"), calls("tide", port="Holm")]
    await say("crossing", "One adult. How is the tide?", both, [{"text": "Booked; no tide data."}])
    car = await say("crossing", "And a car.", [calls("book", ticket="car")], [{"text": "52 now."}])
    await runner.rewind_async(user_id=USER, session_id="crossing", rewind_before_invocation_id=car)
    await say(
        "crossing",
        "A bicycle, and that is all.",
        [calls("book", ticket="bicycle")],
        [calls("transfer_to_agent", agent_name="purser")],
        [{"text": "17 in all. "}, {"text": "God tur!"}],
        state_delta={"deckSeat": True},
    )
    await service.create_session(app_name=APP, user_id=USER, session_id="storm")
    await say("storm", "A car, please.", [calls("book", ticket="car")], "scripted outage")


async def write_fixtures(folder, store):
    """`store` is `sqlite`; or with google-adk 1.18.0, `v0`."""
    name = {"sqlite": "ferry.sqlite", "v0": "ferry-1.18.sqlite"}[store]
    async with service_for(folder / name, store) as service:
        await play(service)
        session = await service.get_session(app_name=APP, user_id=USER, session_id="crossing")
    if store == "sqlite":
        text = session.model_dump_json(indent=1, exclude_none=True, by_alias=True)
        (folder / "crossing.session.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(write_fixtures(Path(sys.argv[1]), sys.argv[2]))
