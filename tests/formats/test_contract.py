"""The contract suite, run on each folder of fixtures/logs."""

import pytest

import unspool
from support import FIXTURES, canonical
from unspool.adapter.testing import FormatContract
from unspool.formats import FORMAT_NAMES


class TestBuiltInFormats(FormatContract):
    @pytest.fixture(autouse=True, params=FORMAT_NAMES)
    def choose(self, request):
        self.format, self.logs = request.param, FIXTURES / request.param

    def test_the_fixtures_are_long_enough_to_tell(self, folder):
        assert max(each.last_step for each in unspool.open(folder).timelines.values()) >= 5

    def test_following_a_finished_source_gives_what_opening_it_gives(self, folder, follow):
        def frames(log):
            return [
                (key, canonical([frame.state, vars(frame.run), frame.trust]), frame.messages)
                for key, timeline in log.timelines.items()
                for frame in map(timeline.at, range(timeline.last_step + 1))
            ]

        assert frames(follow(folder).log) == frames(unspool.open(folder))
