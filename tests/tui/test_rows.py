import random
from types import SimpleNamespace

from unspool.replay import kinds
from unspool.replay.index import Flag, Index, Rewind, TurnEdge
from unspool_tui.session.rows import FoldedSteps, Rows


def shown(rows):
    rows.update()
    return [rows.at(row) for row in range(rows.count)]


def test_rows_kept_up_as_steps_arrive_equal_rows_made_at_once_and_cover_every_step():
    for seed in range(300):
        chance = random.Random(seed)
        index = Index()
        history = SimpleNamespace(kinds=bytearray(1), last=0, revision=0, index=index)
        level = chance.choice(["prompts", "tools", "everything"])
        rows = Rows(history, level)
        for step in range(1, 40):
            kind = chance.choices([kinds.DELTA, kinds.EVENT, kinds.RESTORE], [12, 6, 1])[0]
            history.kinds.append(kind)
            history.last = step
            if kind == kinds.RESTORE:
                index.rewinds.append(Rewind(step, chance.randrange(step)))
            if kind == kinds.EVENT and chance.random() < 0.6:
                index.bookkeeping.append(Flag(step))
            if chance.random() < 0.15:
                index.turn_edges.append(TurnEdge(step, None))
            if chance.random() < 0.5:
                rows.update()
        at_once = Rows(history, level)
        assert (shown(rows), rows.turns) == (shown(at_once), at_once.turns)
        firsts = {each.first if isinstance(each, FoldedSteps) else each for each in shown(rows)}
        if level == "prompts":
            assert firsts == {0, *(turn.step for turn in rows.turns)}
        elif level == "tools":
            assert not firsts & {each.step for each in index.bookkeeping}
        for row, each in enumerate(shown(rows)):
            steps = range(each.first, each.last + 1) if isinstance(each, FoldedSteps) else [each]
            assert {rows.row_of(step) for step in steps} == {row}
