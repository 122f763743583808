import json
import select
import subprocess
import sys
from pathlib import Path

import pytest

from unspool.replay import kinds

WRITER = Path(__file__).with_name("soak_writer.py")


@pytest.mark.parametrize(("records", "polling"), [(200_000, ""), (20_000, "1")])
@pytest.mark.thorough
def test_every_record_is_shown_exactly_once(tmp_path, follow, monkeypatch, records, polling):
    monkeypatch.setenv("UNSPOOL_POLL", polling)
    path = tmp_path / "soak.jsonl"
    followed = follow(path)

    def count_seen():
        timelines = followed.log.timelines
        return timelines["soak"].history.head.state.value["count"] if timelines else 0

    command = [sys.executable, WRITER, path, str(records), "5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        first_of_this_file = 1
        while True:
            followed.until(lambda: select.select([writer.stdout], [], [], 0)[0])
            said = json.loads(writer.stdout.readline())
            if isinstance(said, dict):
                break
            followed.until(lambda first=first_of_this_file: count_seen() >= first)
            first_of_this_file = said + 1
            writer.stdin.write(b"\n")
            writer.stdin.flush()
    followed.until(lambda: count_seen() == records)
    [timeline] = followed.log.timelines.values()
    history = timeline.history
    shown = [record["source"] for record in history.store.records(history.refs[1:]) if record]
    assert shown == [str(number) for number in range(1, records + 1)]
    assert history.kinds.count(kinds.MARKER) == 8
    assert (timeline.at("end").state, timeline.at("end").trust) == (said, "exact")
    assert not followed.log.problems
