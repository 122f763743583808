import random
from types import SimpleNamespace

from unspool.replay import kinds
from unspool.replay.index import Rewind
from unspool_tui.session.rows import FoldedSteps, Rows


def shown(rows):
    rows.update()
    return [rows.at(row) for row in range(rows.count)]


def test_rows_kept_up_as_steps_arrive_equal_rows_made_at_once_and_cover_every_step():
    for seed in range(300):
        chance = random.Random(seed)
        index = SimpleNamespace(rewinds=[])
        history = SimpleNamespace(kinds=bytearray(1), last=0, revision=0, index=index)
        rows = Rows(history)
        for step in range(1, 40):
            kind = chance.choices([kinds.DELTA, kinds.EVENT, kinds.RESTORE], [12, 6, 1])[0]
            history.kinds.append(kind)
            history.last = step
            if kind == kinds.RESTORE:
                index.rewinds.append(Rewind(step, chance.randrange(step)))
            if chance.random() < 0.5:
                rows.update()
        assert shown(rows) == shown(Rows(history))
        for row, each in enumerate(shown(rows)):
            steps = range(each.first, each.last + 1) if isinstance(each, FoldedSteps) else [each]
            assert {rows.row_of(step) for step in steps} == {row}
