"""The model APIs that the proxy records: their streams, and edits in their own forms."""

from unspool.rerun.apis.anthropic import Messages
from unspool.rerun.apis.base import Api
from unspool.rerun.apis.chat import ChatCompletions
from unspool.rerun.apis.responses import Responses

APIS: dict[str, Api] = {api.name: api for api in (ChatCompletions(), Responses(), Messages())}


def api_at(path: str) -> Api | None:
    return next((api for api in APIS.values() if path.rstrip("/").endswith(api.endpoint)), None)
