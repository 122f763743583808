"""TRANSITIONAL."""

from unspool.dialects.langchain import DIALECT, as_object_fields, fields_of, is_message, message_id
from unspool.dialects.langchain import read as message_of

__all__ = ["DIALECT", "as_object_fields", "fields_of", "is_message", "message_id", "message_of"]
