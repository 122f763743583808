"""Finding the first step whose state fails a test, by halving."""

from collections.abc import Callable

from xxhash import xxh3_128_intdigest

from unspool.replay.timeline import Frame, Timeline, snapshot_of
from unspool.values.codec import dumps


def first_bad_step(timeline: Timeline, is_good: Callable[[Frame, bytes], bool]) -> int | None:
    """None if the last state is good. `is_good` gets each state once, as JSON.

    Where states go bad more than once, this is one of the steps at which they do.
    """
    verdicts: dict[int, bool] = {}

    def test(step: int) -> bool:
        frame = timeline.at(step)
        data = dumps(snapshot_of(frame).state.value).encode() + b"\n"
        if (key := xxh3_128_intdigest(data)) not in verdicts:
            verdicts[key] = is_good(frame, data)
        return verdicts[key]

    good, bad = 0, timeline.last_step
    if test(bad):
        return None
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if test(middle) else (good, middle)
    # The start is tried last, since a test may well fail on a state that has nothing in it yet.
    return 0 if not good and not test(0) else bad
