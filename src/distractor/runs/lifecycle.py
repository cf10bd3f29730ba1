"""The lifecycle of every kind of run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from distractor.errors import BadInputError, DistractorError
from distractor.runs.manifest import RunManifest, RunState
from distractor.storage.base import Store
from distractor.storage.lease import Lease, acquire_lease


@dataclass
class ActiveRun[Manifest: RunManifest]:
    lease: Lease
    manifest: Manifest
    previous: Manifest | None  # the stored manifest when the run started

    def save(self, **changes: object) -> None:
        self.manifest = self.manifest.write(self.lease, **changes)

    def save_with_previous_settings(self) -> None:
        """Save a SettingsManifest with the stored settings, which describe the results until those are replaced."""
        self.save(**(self.previous and self.previous.model_extra) or {})


@contextmanager
def start_run[Manifest: RunManifest](
    store: Store, manifest: Manifest, lease_timeout: float = 0
) -> Iterator[ActiveRun[Manifest]]:
    """Validate the output directory, acquire its lease, compare identities, and record how the block ends.

    A stored manifest is not overwritten until the block calls `save`, so a failure before that changes nothing.
    """
    manifest.read_if_exists(store)  # before the lease, which writes into the directory
    with acquire_lease(store, lease_timeout) as lease:
        previous = read_previous_manifest(store, manifest)
        run = ActiveRun(lease, manifest.model_copy(update={"started_at": datetime.now(UTC)}), previous)
        if run.previous is None:
            run.save()  # claims the directory before any other file is written
        try:
            yield run
        except Exception:
            with suppress(DistractorError, OSError):  # the store itself may have failed
                if (stored := manifest.read(store)).state == RunState.RUNNING:
                    stored.write(lease, state=RunState.FAILED, ended_at=datetime.now(UTC))
            raise
        run.save(state=RunState.COMPLETE, ended_at=datetime.now(UTC))


def read_previous_manifest[Manifest: RunManifest](store: Store, manifest: Manifest) -> Manifest | None:
    """Return the manifest in `store`, if any. Raises BadInputError if `manifest` must not continue that run."""
    previous = manifest.read_if_exists(store)
    if previous and (conflicts := manifest.list_conflicts(previous, store)):
        raise BadInputError(
            f"Output directory {store.location} contains results that are incompatible with this run: "
            f"{'; '.join(conflicts)}. Pass another --out."
        )
    return previous
