"""Which of a thread's steps started which sub-agent."""

from unspool.analysis.readable import call_of
from unspool.replay.index import facts_at
from unspool.replay.step import Step, description_of
from unspool.replay.timeline import Timeline
from unspool.values.equality import leaves

_OPENING_MESSAGES = 4


class SubAgents:
    """Where the log does not link a child to its call, the child's first prompt must be one of
    the call's arguments, and no other child's.
    """

    def __init__(self, parent: Timeline) -> None:
        self._history, children = parent.history_so_far, parent.children()
        self._by_id = {each.source_id: each for each in children}
        self._by_call = {each.parent_call: each for each in children if each.parent_call}
        self._by_prompt: dict[str, Timeline | None] = {}
        for child in (each for each in children if not each.parent_call):
            opening = child.history_so_far.head.messages[:_OPENING_MESSAGES]
            if prompt := next((it.content for it in opening if it.role == "user"), None):
                self._by_prompt[prompt] = None if prompt in self._by_prompt else child

    def __bool__(self) -> bool:
        return bool(self._by_id)

    def at(self, step: Step) -> Timeline | None:
        """The sub-agent that this step's call started, or whose answer the step is."""
        named = description_of(step).details.get("sub-agent")
        if type(named) is str and named in self._by_id:
            return self._by_id[named]
        answered = call_of(self._history, step)
        for call in [answered] if answered else facts_at(self._history.index.calls, step.number):
            texts = (it for it in leaves(call.arguments) if self._by_prompt and type(it) is str)
            prompted = next(filter(None, map(self._by_prompt.get, texts)), None)
            if child := self._by_call.get(call.id, prompted):
                return child
        return None
