import json
import random

import pytest

from histories import random_value
from unspool.values.codec import dumps

SPELLED_OTHERWISE_BY_ORJSON = [1e-7, 1e-5, 1e16, float("nan"), float("inf"), 2**70]


@pytest.mark.parametrize("odd", [None, "é\x7f\x01\n", {}, [[]], *SPELLED_OTHERWISE_BY_ORJSON])
def test_indented_json_is_spelled_as_python_spells_it(odd):
    for seed in range(20):
        value = [random_value(random.Random(seed)), {"odd": odd}]
        assert dumps(value, 2) == json.dumps(value, indent=2, ensure_ascii=False)
