"""The return value of a flow."""

from dataclasses import dataclass

from distractor.reporting.pages import REPORT_KEY
from distractor.storage.base import Store


@dataclass(frozen=True)
class Outcome:
    out: str
    report: str
    findings: list[str]

    @classmethod
    def from_store(cls, store: Store, findings: list[str]) -> Outcome:
        return cls(store.location, store.locate(REPORT_KEY), findings)
