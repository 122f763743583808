"""Where the panes go, by the size of the terminal and what there is to show."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

WIDE = 120
_THREE_ABREAST = 150
_TWO_ABREAST = 64
_THREAD_ROWS_WHEN_NARROW = 3
_NARROWEST, _LOWEST = 14, 3


class Area(NamedTuple):
    x: int
    y: int
    width: int
    height: int


def arrange(
    whole: Area,
    shown: Collection[str],
    focused: str,
    threads: int,
    scales: Mapping[str, float],
) -> dict[str, Area]:
    """The area of each pane in `shown` that has room. `scales` are the user's own sizes."""
    if len(shown) == 1 or whole.width < _TWO_ABREAST or whole.height < 10:
        return {focused: whole}

    def split(area: Area, weights: Mapping[str, float], *, across: bool) -> dict[str, Area]:
        present = {name: it * scales.get(name, 1) for name, it in weights.items() if name in shown}
        return dict(zip(present, _divided(area, list(present.values()), across), strict=True))

    if whole.width < WIDE:
        upper = next((name for name in ("timeline", "state", "threads") if name in shown), "")
        lower = 2.0 if focused == "detail" else 0.5 if "state" in shown else 0.8
        areas = split(whole, {upper: 1, "detail": lower}, across=False)
        if upper == "timeline":
            areas |= split(areas[upper], {"timeline": 23, "state": 17}, across=True)
        if upper != "threads" and "threads" in shown:
            x, y, width, height = areas[upper]
            most = (
                height - 4 if focused == "threads" else min(_THREAD_ROWS_WHEN_NARROW, height // 4)
            )
            rows = 1 + max(1, min(threads, most))
            areas["threads"] = Area(x, y, width, rows)
            areas[upper] = Area(x, y + rows, width, height - rows)
        return areas
    listed = min(whole.width // 4, 44) if focused == "threads" else min(whole.width // 6, 30)
    rest = whole.width - listed * ("threads" in shown)
    if rest >= (_THREE_ABREAST if "state" in shown else WIDE) or "timeline" not in shown:
        parts = {"timeline": 0.36, "detail": 0.38, "state": 0.26}
        unit = rest / sum(part for name, part in parts.items() if name in shown)
        weights = {name: part * unit for name, part in parts.items()}
        return split(whole, {"threads": listed, **weights}, across=True)
    right = rest * 3 / 8 * ("state" in shown)
    areas = split(whole, {"threads": listed, "timeline": rest - right, "state": right}, across=True)
    lower = 1.5 if focused == "detail" else 0.8
    return areas | split(areas["timeline"], {"timeline": 1, "detail": lower}, across=False)


def _divided(area: Area, weights: Sequence[float], across: bool) -> list[Area]:
    total, least = (area.width, _NARROWEST) if across else (area.height, _LOWEST)
    areas, start, reached = [], 0, 0.0
    for number, weight in enumerate(weights, 1):
        reached += weight
        end = max(round(total * reached / sum(weights)), start + least)
        end = min(end, total - least * (len(weights) - number))
        areas.append(
            area._replace(x=area.x + start, width=end - start)
            if across
            else area._replace(y=area.y + start, height=end - start)
        )
        start = end
    return areas
