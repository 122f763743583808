"""A value's way from its origin, as one picture."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from unspool.analysis.why.hops import Chain, Hop, Place
from unspool.analysis.why.values import Wanted
from unspool.values.preview import counted, preview
from unspool_tui.drawing.lines import Line, padded, wrap_line
from unspool_tui.screens.dialog import Dialog, Key
from unspool_tui.screens.lists import Choice, ChoicesView, Picker
from unspool_tui.wording import GLYPHS, thread_label

_GLYPHS = {"state": "patch", "argument": "call"}
_EVIDENCE_ROLES = {"recorded": "good", "same-value": "key", "computed": "warning"}
_ORIGINS = {
    "tool": "a tool's result",
    "user": "the user",
    "start": "the start",
    "code": "code",
    "model": "the model",
    None: "not known",
}
_LONGEST_TEXT_SEARCHED = 200_000


class WhyDialog(Dialog):
    def __init__(
        self,
        chain: Chain,
        selected: int | None,
        go: Callable[[int], None],
        follow: Callable[[Place], None],
    ) -> None:
        self._chain, self._go, self._follow = chain, go, follow
        first = chain.hops[0].place
        self._list = ChoicesView(f"Why {first.label[-50:]} = {preview(first.value, 30)}")
        super().__init__(self._list, self._summary)
        self._list.show([row for at, hop in enumerate(chain.hops) for row in self._rows(at, hop)])
        wanted = len(chain.hops) - 1 if selected is None else selected
        self._list.select(next(at for at, it in enumerate(self._list.choices) if it.tag == wanted))

    def keys(self) -> Sequence[Key]:
        keys = [Key(("enter",), "go to the hop", self._choose), Key(("W",), "", self.close)]
        has_others = any(hop.operands or hop.ties for hop in self._chain.hops)
        return (
            [*keys, Key(("o",), "other operands and ties", self._offer_others)]
            if has_others
            else keys
        )

    def _summary(self, width: int) -> list[Line]:
        chain = self._chain
        origin = (f"Origin: {_ORIGINS[chain.origin]}. ", "accent" if chain.origin else "warning")
        return list(wrap_line([origin, (chain.ending, "text")], width, 2))[:3]

    def _rows(self, number: int, hop: Hop) -> Iterator[Choice]:
        place, digits = hop.place, max(len(str(each.place.step)) for each in self._chain.hops)
        rail = (" " * (digits + 1) + "│ ", "rule")
        if hop.evidence is not None:
            word, _, detail = hop.link.partition(": ")
            arrow = (" " * (digits + 1) + "↑ ", _EVIDENCE_ROLES[hop.evidence])
            yield Choice([arrow, (word, _EVIDENCE_ROLES[hop.evidence]), (f"  {detail}", "text")])
        for words, others in (("other value", hop.operands), ("other place that fits", hop.ties)):
            if others:
                listed = ", ".join(
                    f"{preview(it.value, 20)} in {it.label} ({it.step})" for it in others
                )
                count = (
                    counted(len(others), words)
                    if others is hop.operands
                    else f"a tie with {len(others)}"
                )
                yield Choice(
                    [rail, (f"{count}: {listed}", "dim" if others is hop.operands else "warning")]
                )
        home = self._chain.hops[0].place.timeline
        head: Line = [
            (f"{place.step:>{digits}} ", "dim"),
            (GLYPHS[_GLYPHS.get(place.kind, place.kind)], "accent"),
        ]
        head += [(f" {place.label}  ", "strong")]
        head += (
            []
            if place.timeline is home
            else [(f"in {thread_label(place.timeline)[:40]}  ", "actor")]
        )
        trust = place.timeline.history.index.trust_at(place.step).trust
        head += [] if trust == "exact" else [(f"({trust})  ", "warning")]
        yield Choice(partial(_place_line, head, place), partial(self._go, number), number)

    def _choose(self) -> None:
        if (chosen := self._list.chosen) and chosen.do:
            self.close()
            chosen.do()

    def _offer_others(self) -> None:
        def follow(place: Place) -> None:
            self.close()
            self._follow(place)

        others = [place for hop in self._chain.hops for place in (*hop.operands, *hop.ties)]
        self.app.push_screen(
            Picker("Follow which instead?", [_choice(it, follow) for it in others])
        )


def value_picker(
    places: Sequence[Place], follow: Callable[[Place], None], ask_for_text: Callable[[], None]
) -> Picker:
    other = Choice([("Other text…", "key")], ask_for_text)
    return Picker("Why which value?", [*(_choice(each, follow) for each in places), other])


def _choice(place: Place, follow: Callable[[Place], None]) -> Choice:
    head = padded([(f"{place.step} ", "dim"), (place.label, "key")], 34)
    return Choice(partial(_place_line, [*head, (" ", "text")], place), partial(follow, place))


def _place_line(head: Line, place: Place, width: int) -> Line:
    """The value, highlighted, in as much of what surrounds it as fits."""
    room = max(20, width - sum(len(text) for text, _ in head))
    whole = place.within if type(place.within) is str else None
    if whole is None and place.within is not None:
        whole = preview(place.within, _LONGEST_TEXT_SEARCHED)
    span = Wanted(place.value).span_in(whole[:_LONGEST_TEXT_SEARCHED]) if whole else None
    if whole is None or span is None:
        return [*head, (preview(place.value, room), "match")]
    start = max(0, min(span[0] - (room - (span[1] - span[0])) // 2, len(whole) - room, span[0]))
    parts = (whole[start : span[0]], whole[span[0] : span[1]], whole[span[1] : span[1] + room])
    before, found, after = (each.replace("\n", " ") for each in parts)
    return [*head, ("…" + before[1:] if start else before, "dim"), (found, "match"), (after, "dim")]
