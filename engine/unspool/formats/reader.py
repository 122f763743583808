"""TRANSITIONAL."""

from unspool.adapter.reader import Context, Reader, Work

__all__ = ["Context", "Reader", "Work"]
