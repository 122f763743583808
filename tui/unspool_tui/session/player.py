"""Playing a thread forward at an even pace."""

SPEEDS = (0.5, 1, 2, 4, 8, 16, 32, 64, 250, 1000, 5000)
_DEFAULT_SPEED = 4
_MOST_FRAMES_PER_SECOND = 30


class Player:
    """Playback state. Speeds are in steps a second."""

    def __init__(self) -> None:
        self.playing = False
        self.speed: float = _DEFAULT_SPEED

    @property
    def interval(self) -> float:
        return 1 / min(self.speed, _MOST_FRAMES_PER_SECOND)

    @property
    def stride(self) -> int:
        return round(self.speed * self.interval)

    def shift(self, direction: int) -> None:
        self.speed = SPEEDS[max(0, min(SPEEDS.index(self.speed) + direction, len(SPEEDS) - 1))]
