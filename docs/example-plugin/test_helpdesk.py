from pathlib import Path

from unspool.adapter.testing import FormatContract


class TestHelpdesk(FormatContract):
    format = "helpdesk"
    logs = Path(__file__).parent / "logs"
