"""Builders of ADK events and files, and the frames of what is read from them."""

import json
import shutil
import sqlite3
from contextlib import closing

import unspool
from support import FIXTURES, canonical

LOGS = FIXTURES / "adk"


def event(number, invocation, author, *parts, delta=None, **actions):
    made = {"id": f"ev{number}", "invocation_id": invocation, "author": author}
    made |= {
        "timestamp": 1_700_000_000 + number,
        "actions": {"state_delta": delta or {}, **actions},
    }
    parts = [{"text": part} if type(part) is str else part for part in parts]
    is_model = author != "user" and not any("function_response" in part for part in parts)
    content = {"role": "model" if is_model else "user", "parts": parts}
    return made | ({"content": content} if parts else {})


def exported(path, events, state=None):
    session = {"id": "s", "app_name": "ferry", "user_id": "ines", "state": state or {}}
    path.write_text(json.dumps(session | {"events": events}, indent=1))
    return path


def copied(folder, name="ferry.sqlite"):
    return shutil.copy(LOGS / name, folder / name)


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, parameters).fetchall()


def add_event(path, made, session="crossing", user="ines"):
    key = (made["id"], "ferry", user, session, made["invocation_id"], made["timestamp"])
    sql(path, "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", *key, json.dumps(made))


def add_session(path, id, state, user="ines"):
    sql(path, "INSERT INTO sessions VALUES ('ferry', ?, ?, ?, 1, 1)", user, id, json.dumps(state))


def crossing(name="ferry.sqlite"):
    return unspool.open(LOGS / name).timeline("crossing")


def frames(timeline):
    return [timeline.at(step) for step in range(timeline.last_step + 1)]


def contents(log):
    return {
        id: [(canonical(each.state), each.messages, each.trust) for each in frames(timeline)]
        for id, timeline in log.timelines.items()
    }


def texts(frame):
    return [message.content for message in frame.messages]
