"""Writes the bundled `order` demo by running the demo agent against a scripted clock."""

import random
from unittest import mock

from unspool_demos import DEMOS, agent

START = 1777885200.0


def main():
    path = DEMOS["order"].bundled_path
    path.unlink(missing_ok=True)
    clock, chance = [START], random.Random(7)

    def tick():
        clock[0] += 0.004
        return round(clock[0], 3)

    def rest():
        clock[0] += chance.uniform(0.15, 1.4)

    with mock.patch("unspool.recording.recorder.time", mock.Mock(time=tick)):
        agent.run(path, resume=False, rest=rest)
    path.chmod(0o644)


if __name__ == "__main__":
    main()
