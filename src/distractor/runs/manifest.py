"""The manifest: a JSON file that describes a run directory."""

import json
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from importlib.metadata import version
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field

from distractor.errors import BadInputError
from distractor.storage.base import Store
from distractor.storage.lease import Lease


class RunState(StrEnum):
    RUNNING = "running"
    FAILED = "failed"
    REPORTING = "reporting"  # the results are complete, and their tables, figures and page are being replaced
    COMPLETE = "complete"


def get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("distractor", "torch", "transformers", "prefect", "distributed")}


class RunManifest(BaseModel):
    """A subclass sets KEY and the defaults of `kind` and `format_version` (the newest format version)."""

    KEY: ClassVar[str]
    OLDEST_FORMAT_VERSION: ClassVar[int] = 1

    kind: str
    format_version: int
    state: RunState = RunState.RUNNING
    started_at: datetime | None = None  # of the latest command that worked on the run
    ended_at: datetime | None = None
    versions: dict[str, str] = Field(default_factory=get_library_versions)

    @classmethod
    def get_newest_format_version(cls) -> int:
        return int(cls.model_fields["format_version"].default)

    @classmethod
    def migrate_content(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Return the stored JSON with the values that an earlier format implies."""
        return content

    @classmethod
    def read(cls, store: Store) -> Self:
        try:
            content = cls.migrate_content(json.loads(store.read(cls.KEY)))
            if (stored_version := content["format_version"]) > cls.get_newest_format_version():
                raise BadInputError(
                    f"{store.location} has format version {stored_version}. Upgrade distractor to open it."
                )
            if stored_version < cls.OLDEST_FORMAT_VERSION:
                raise BadInputError(
                    f"{store.location} has format version {stored_version}, which no release wrote, and was left "
                    "untouched. Run it again with a new --out."
                )
            return cls.model_validate(content)
        except FileNotFoundError, NotADirectoryError:
            raise BadInputError(f"{store.location} is not a run directory: it has no {cls.KEY}.") from None
        except (KeyError, TypeError, ValueError) as error:
            raise BadInputError(f"{store.locate(cls.KEY)} is damaged or belongs to another program: {error}") from error

    @classmethod
    def read_if_exists(cls, store: Store) -> Self | None:
        """Return None for a new or empty directory. Reject other directories without KEY, as a run deletes files."""
        if store.exists(cls.KEY):
            return cls.read(store)
        if store.list_names():
            raise BadInputError(
                f"Output directory {store.location} is not empty and has no {cls.KEY}. Pass an empty one to --out."
            )
        return None

    def write(self, lease: Lease, **changes: object) -> Self:
        """Store and return a copy with `changes`."""
        manifest = self.model_copy(update=changes)
        lease.write(self.KEY, manifest.model_dump_json(indent=2))
        return manifest

    @property
    def is_outdated(self) -> bool:
        return self.format_version < self.get_newest_format_version()

    def list_conflicts(self, previous: Self, store: Store) -> list[str]:
        """Return the reasons why this run must not resume in `store`, whose stored manifest is `previous`."""
        return []


class SettingsManifest(RunManifest):
    """A manifest whose extra top-level fields are the settings that produced the published results."""

    model_config = ConfigDict(extra="allow")

    format_version: int = 1

    @classmethod
    def migrate_content(cls, content: dict[str, Any]) -> dict[str, Any]:
        # The first release wrote `{}` at the start, and only the settings at the end.
        return {"format_version": 1, "state": RunState.COMPLETE if content else RunState.RUNNING} | content


def list_changed_settings(previous: BaseModel, current: BaseModel, names: Iterable[str]) -> list[str]:
    values = ((name, getattr(previous, name), getattr(current, name)) for name in names)
    return [f"{name} was {before!r} and is now {after!r}" for name, before, after in values if before != after]
