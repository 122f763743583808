"""Where the four panes go at each size of terminal."""

from typing import NamedTuple

WIDE = 120
_SIDE_BY_SIDE = 64
_THREAD_ROWS_WHEN_NARROW = 3


class Area(NamedTuple):
    x: int
    y: int
    width: int
    height: int


def arrange(
    width: int, height: int, threads: int, focused: str, *, zoomed: bool
) -> dict[str, Area]:
    """The area of each pane that is shown, within `width` by `height`."""
    if zoomed or width < _SIDE_BY_SIDE or height < 10:
        return {focused: Area(0, 0, width, height)}
    upper = height * 3 // 5
    if width >= WIDE:
        left = (
            min(width // 4, 44)
            if focused == "threads"
            else min(width // 5 if threads > 2 else width // 6, 36)
        )
        left = left if threads > 1 else 18
        right = (width - left) * 3 // 8
        middle = width - left - right
        return {
            "threads": Area(0, 0, left, height),
            "timeline": Area(left, 0, middle, upper),
            "detail": Area(left, upper, middle, height - upper),
            "state": Area(left + middle, 0, right, height),
        }
    upper = height // 3 if focused == "detail" else height * 2 // 3
    left = width * 23 // 40
    most = upper - 4 if focused == "threads" else min(_THREAD_ROWS_WHEN_NARROW, upper // 4)
    listed = 1 + max(1, min(threads, most))
    return {
        "threads": Area(0, 0, left, listed),
        "timeline": Area(0, listed, left, upper - listed),
        "state": Area(left, 0, width - left, upper),
        "detail": Area(0, upper, width, height - upper),
    }
