"""The command palette's entries, straight from the action table."""

from functools import partial

from textual.command import DiscoveryHit, Hit, Hits, Provider

from unspool_tui.actions import ACTIONS, Action, keys_label
from unspool_tui.screens.debugger import DebuggerScreen


class ActionProvider(Provider):
    async def discover(self) -> Hits:
        for action in ACTIONS.values():
            yield DiscoveryHit(action.description, partial(self._do, action), help=_keys(action))

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for action in ACTIONS.values():
            if score := matcher.match(action.description):
                shown = matcher.highlight(action.description)
                yield Hit(score, shown, partial(self._do, action), help=_keys(action))

    def _do(self, action: Action) -> None:
        if isinstance(self.screen, DebuggerScreen):
            self.screen.action_do(action.name)


def _keys(action: Action) -> str:
    # The palette reads its help as markup.
    return keys_label(action).replace("[", r"\[")
