"""What two whole runs differ in: their calls, final answers, settings and final states."""

from collections.abc import Iterator
from functools import cache, partial
from heapq import nlargest
from operator import eq

from unspool.analysis.compare import Comparison, matching_pairs
from unspool.analysis.signatures import call_signature, is_volatile, text_signature
from unspool.model.message import ToolCall
from unspool.replay.timeline import Timeline
from unspool.values.diff import Change
from unspool.values.types import JsonObject

_SUB_AGENTS_TRIED = 8
_DEEPEST_SUB_AGENTS = 50


def comparison_row(comparison: Comparison, depth: int = 0) -> JsonObject:
    sides, diverged = (comparison.left, comparison.right), comparison.diverged_at()
    changes, parts = comparison.differences(), comparison.scope.parts
    runs = [each.history.head.run for each in sides]
    answers = list(map(_final_answer, sides))
    answers_differ = len({text_signature(each or "") for each in answers}) > 1
    children = list(_differing_sub_agents(comparison, depth)) if depth < _DEEPEST_SUB_AGENTS else []
    return {
        "diverged_at": diverged[0] if diverged else None,
        "differences": [
            {"path": each.pointer, **each.sides(), "volatile": is_noise(comparison, each)}
            for each in changes
        ],
        "other_diverged_at": diverged[1] if diverged else None,
        "threads": [each.id for each in sides],
        **comparison.totals(),
        "same": not diverged and comparison.end_alike() and not children,
        "sub_agents": children,
        "calls": list(_differing_calls(*sides)) if "calls" in parts else [],
        "answer": _pair(*answers) if answers_differ and "messages" in parts else None,
        **{
            name: _pair(*values) if len({text_signature(it or "") for it in values}) > 1 else None
            for name in ("system_prompt", "model")
            for values in [[getattr(run, name) for run in runs]]
        },
    }


def _differing_sub_agents(comparison: Comparison, depth: int) -> Iterator[JsonObject]:
    """Those that had the same task on both sides. Another task shows in its parent's steps."""

    @cache
    def row_of(first: Timeline, second: Timeline) -> JsonObject:
        return comparison_row(Comparison(first, second, comparison.scope).run(), depth + 1)

    @cache
    def outline(child: Timeline) -> tuple[int, int]:
        messages = child.history.head.messages
        calls = tuple(call_signature(call) for each in messages for call in each.tool_calls)
        return hash(calls), hash(tuple(text_signature(each.content) for each in messages))

    def likeness(first: Timeline, second: Timeline) -> list[bool]:
        return list(map(eq, outline(first), outline(second)))

    left, right = (_by_task(each.children()) for each in (comparison.left, comparison.right))
    # A fork has none of its origin's earlier ones, so unequal numbers of them cannot be paired.
    for task in (each for each in left if len(left[each]) == len(right.get(each, ()))):
        unmatched, others = [], right[task]
        for child in left[task]:
            # Those that ran side by side may have started in any order.
            likeliest = nlargest(_SUB_AGENTS_TRIED, others, partial(likeness, child))
            twins = (each for each in likeliest if row_of(child, each)["same"])
            if (twin := next(twins, None)) is None:
                unmatched.append(child)
            else:
                others.remove(twin)
        rows = (row_of(*pair) for pair in zip(unmatched, others, strict=True))
        yield from (row for row in rows if not row["same"])


def _by_task(children: list[Timeline]) -> dict[object, list[Timeline]]:
    found: dict[object, list[Timeline]] = {}
    for child in children:
        prompts = (each.content for each in child.history.head.messages if each.role == "user")
        found.setdefault(text_signature(next(prompts, child.title or "")), []).append(child)
    return found


def is_noise(comparison: Comparison, change: Change) -> bool:
    """Whether a difference is only in a time, or in an id that was generated."""
    calls = (each.history.index.calls_by_id for each in (comparison.left, comparison.right))
    are_call_ids = all(
        type(it) is str and it in ids for it, ids in zip(change[1:], calls, strict=True)
    )
    return are_call_ids or is_volatile(change)


def _pair(first: object, second: object) -> JsonObject:
    return {"first": first, "second": second}


def _final_answer(timeline: Timeline) -> str | None:
    replies = (it for it in reversed(timeline.history.head.messages) if it.role == "assistant")
    return next((each.content for each in replies if each.content), None)


def _differing_calls(*sides: Timeline) -> Iterator[JsonObject]:
    """The calls that only one side made. Two of one tool at the same place are one row."""
    left, right = (
        [call for message in each.history.head.messages for call in message.tool_calls]
        for each in sides
    )
    keys = [[call_signature(call) for call in calls] for calls in (left, right)]
    a = b = 0
    for a_next, b_next in [*matching_pairs(*keys), (len(left), len(right))]:
        others = right[b:b_next]
        for call in left[a:a_next]:
            at = next((at for at, each in enumerate(others) if each.name == call.name), None)
            twin = None if at is None else others.pop(at)
            yield _pair(_call_row(sides[0], call), twin and _call_row(sides[1], twin))
        yield from (_pair(None, _call_row(sides[1], call)) for call in others)
        a, b = a_next + 1, b_next + 1


def _call_row(timeline: Timeline, call: ToolCall) -> JsonObject:
    made = timeline.history.index.calls_by_id.get(call.id)
    return {"step": made and made.step, "name": call.name, "arguments": call.arguments}
