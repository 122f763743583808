"""The to-do list, as the tools that keep it one task at a time build it."""

import re

from unspool.model.message import Message
from unspool.replay.doc import Doc
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json

TOOLS = ("TaskCreate", "TaskUpdate")
_CREATED = re.compile(r"Task #(\S+) created")


def apply_task_call(doc: Doc, tool: str, arguments: Json, result: Message, details: Json) -> None:
    """The call has succeeded. Tasks take the shape that `TodoWrite` gives them, with an id."""
    if lenient(details, "success", bool) is False or type(arguments) is not dict:
        return
    given = {key: arguments.get(key) for key in ("status", "activeForm")}
    fields = without_nulls({"content": arguments.get("subject"), **given})
    if tool == "TaskCreate":
        in_text = _CREATED.search(result.content)
        task_id = lenient(lenient(details, "task", dict), "id", str) or (in_text and in_text[1])
        doc.state.append(("todos",), {"id": task_id, **fields, "status": "pending"})
        return
    task_id = str(arguments.get("taskId"))
    ids = [lenient(each, "id", str) for each in doc.state.get(("todos",))]
    if task_id not in ids:
        doc.set_trust("partial", f"step {doc.step} updates a task that this log did not create")
    elif fields.get("status") == "deleted":
        doc.state.delete(("todos", ids.index(task_id)))
    else:
        for key, value in fields.items():
            doc.state.set(("todos", ids.index(task_id), key), value)
