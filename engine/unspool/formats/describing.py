"""TRANSITIONAL."""

from unspool.adapter.chat import describe as describe_message
from unspool.adapter.patches import describe_patch, write_summary

__all__ = ["describe_message", "describe_patch", "write_summary"]
