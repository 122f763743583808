"""Whether jumps stay flat: the flat workload at ten times its steps. It writes a 2 GB file."""

import tempfile

from measuring import heading, in_own_process, ms, row
from workload import main_log


def run(folder, steps, seed):
    heading("Steps", "MB", "First index", "Its peak", "Later opening", "Jump, median", "Jump, p99")
    for count in (steps, steps * 10):
        path = main_log(folder, count, seed)
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            first, later = (
                in_own_process("opening_part", function, str(path), cache=cache)
                for function in ("first_opening", "later_opening")
            )
        row(
            f"{count:,}",
            f"{path.stat().st_size / 1e6:,.0f}",
            f"{ms(first['seconds'])}, {first['seconds'] / first['floor']:.2g} floors",
            f"{first['peak']:,.0f} MB",
            f"{ms(later['seconds'])}, {later['seconds'] / later['floor']:.2g} floors",
            ms(first["median_jump"]),
            ms(first["jump"]),
        )
