"""TRANSITIONAL."""

from unspool.adapter.forks import ChatRules, Draft, Restoration, Written

__all__ = ["ChatRules", "Draft", "Restoration", "Written"]
