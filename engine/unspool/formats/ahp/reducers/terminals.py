"""Actions on a terminal."""

from unspool.formats.ahp import versions
from unspool.formats.ahp.reducers.reduction import Reducer, Reduction, by, no_change, setter
from unspool.values.fields import lenient, without_nulls

_CONTENT = ("content",)


def _write(edit: Reduction) -> None:
    data, content = edit.text("data"), edit.items(_CONTENT)
    last, path = content[-1] if content else None, (*_CONTENT, len(content) - 1)
    kind = lenient(last, "type", str)
    if kind == "command" and not lenient(last, "isComplete", bool):
        edit.state.append_text((*path, "output"), data)
    elif kind == "unclassified":
        edit.state.append_text((*path, "value"), data)
    else:
        edit.append(_CONTENT, {"type": "unclassified", "value": data})


def _detect_commands(edit: Reduction) -> None:
    edit.put(("supportsCommandDetection",), True)


def _start_command(edit: Reduction) -> None:
    command = {
        "type": "command",
        "commandId": edit.text("commandId"),
        "commandLine": edit.text("commandLine"),
        "timestamp": edit.action.get("timestamp"),
        "output": "",
        "isComplete": False,
    }
    edit.append(_CONTENT, without_nulls(command))
    _detect_commands(edit)


def _finish_command(edit: Reduction) -> None:
    outcome = {key: edit.action.get(key) for key in ("exitCode", "durationMs")}
    for at in edit.positions(_CONTENT, by("commandId"), edit.text("commandId")):
        edit.merge((*_CONTENT, at), {"isComplete": True, **outcome})


def _exit(edit: Reduction) -> None:
    code = {"exitCode": edit.action.get("exitCode")}
    if edit.version >= versions.NO_CLOCK or type(edit.state.get(("lifecycle",))) is dict:
        edit.put(("lifecycle",), {"status": "exited", **without_nulls(code)})
    else:
        edit.merge((), code)


REDUCERS: dict[str, Reducer] = {
    "data": _write,
    "input": no_change,
    "commandDetectionAvailable": _detect_commands,
    "commandExecuted": _start_command,
    "commandFinished": _finish_command,
    "resized": setter("cols", "rows"),
    "claimed": setter("claim"),
    "titleChanged": setter("title"),
    "cwdChanged": setter("cwd"),
    "exited": _exit,
    "cleared": lambda edit: edit.put(_CONTENT, []),
}
