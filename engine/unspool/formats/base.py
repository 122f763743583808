"""TRANSITIONAL."""

from unspool.adapter import forks, format
from unspool.adapter.format import Access, Listing

__all__ = ["Access", "Format", "Listing"]


class Format(format.Format, format.SpansFiles, format.Lists, forks.Forks, forks.Restores, forks.Sessions, forks.ForkCaveats):  # fmt: skip
    resumes = False
    default_access = Access.RECORDS

    def __init_subclass__(cls):
        if "detect" in vars(cls):
            cls._detect = cls.detect
            cls.detect = lambda self, sample: (
                (self._detect(sample) and (format.FALLBACK if self.name == "jsonl" else 1.0)) or 0
            )

    def access(self, sample):
        return self._detect(sample) or self.default_access

    def listing(self, sample):
        return None

    def fork_refusal(self, source):
        return f"unspool does not write {self.name} forks"

    def fork_caveats(self, source):
        return ()

    def restore(self, draft):
        raise forks.Refusal(f"a {self.name} log cannot be restored in place; fork it instead")

    def chat_rules(self, source, threads):
        return None
