"""A scripted Claude Code session that works on files."""

from support import write_lines

PROJECT = "/srv/bakery"
SESSION = "7c0d2b9e-41f3-4a55-9d06-3be8a1c4f720"


class Session:
    """Each tool's method returns the step of its result."""

    def __init__(self, name="main", clock=None, **common):
        self.lines, self.tip, self.name = [], None, name
        self.clock = [0] if clock is None else clock
        self.common = {"cwd": PROJECT, "sessionId": SESSION, "isSidechain": False, **common}
        self.children = {}
        self.prompt("Mend the prices")

    def _add(self, kind, content, message=None, **keys):
        self.clock[0] += 1
        minutes, seconds = divmod(self.clock[0], 60)
        time = f"2026-03-02T{minutes // 60:02}:{minutes % 60:02}:{seconds:02}.000Z"
        parent, self.tip = self.tip, f"{self.name}-{len(self.lines)}"
        message = {"role": kind, "content": content, **(message or {})}
        place = {"uuid": self.tip, "parentUuid": parent, "timestamp": time}
        self.lines.append({"type": kind, **place, **self.common, "message": message, **keys})
        return len(self.lines)

    def prompt(self, text):
        return self._add("user", text)

    def say(self, text):
        about = {"id": f"msg-{self.tip}", "stop_reason": "end_turn"}
        return self._add("assistant", [{"type": "text", "text": text}], about)

    def call(self, tool, **arguments):
        block = {"type": "tool_use", "id": f"call-{self.tip}", "name": tool, "input": arguments}
        self._add("assistant", [block], {"id": f"msg-{self.tip}", "stop_reason": "tool_use"})
        return block["id"]

    def result(self, call_id, text="ok", error=False, **details):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": error}
        return self._add("user", [block], toolUseResult=details)

    def write(self, name, text, *, is_new=True, before=None):
        call = self.call("Write", file_path=_full(name), content=text)
        return self.result(call, type="create" if is_new else "update", originalFile=before)

    def edit(self, name, old, new, *, before=None, everywhere=False, error=False):
        texts = {"old_string": old, "new_string": new, "replace_all": everywhere}
        call = self.call("Edit", file_path=_full(name), **texts)
        return self.result(call, error=error, originalFile=before)

    def read(self, name, whole, first=1, count=None):
        rows = whole.split("\n")
        shown = rows[first - 1 :][:count]
        sizes = {"startLine": first, "numLines": len(shown), "totalLines": len(rows)}
        call = self.call("Read", file_path=_full(name))
        return self.result(call, type="text", file={"content": "\n".join(shown), **sizes})

    def run(self, command):
        return self.result(self.call("Bash", command=command))

    def sub_agent(self, name):
        """Returns the sub-agent, and the call that awaits its result."""
        call = self.call("Agent", prompt="Mend the prices")
        child = Session(name, self.clock, isSidechain=True, agentId=name)
        self.children[name] = child, call
        return child, call

    def save(self, folder):
        for name, (child, call) in self.children.items():
            agents = folder / SESSION / "subagents"
            agents.mkdir(parents=True, exist_ok=True)
            write_lines(agents / f"agent-{name}.jsonl", child.lines)
            write_lines(agents / f"agent-{name}.meta.json", [{"toolUseId": call}])
        return write_lines(folder / f"{SESSION}.jsonl", self.lines)


def _full(name):
    return name if name.startswith("/") else f"{PROJECT}/{name}"
