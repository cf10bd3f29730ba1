"""progress.json: the loss curve and the latest checkpoint of one training run."""

from pydantic import BaseModel, Field

from distractor.storage.base import Store
from distractor.storage.lease import Lease

CHECKPOINTS_DIRECTORY = "checkpoints"

PROGRESS_KEY = "progress.json"


class CurvePoint(BaseModel):
    step: int
    loss: float  # the mean since the previous point
    learning_rate: float
    validation: float | None = None


class TrainingProgress(BaseModel):
    saved_step: int = 0  # the checkpoint that a rerun resumes from
    finished: bool = False
    curve: list[CurvePoint] = Field(default_factory=list)

    @property
    def step(self) -> int:
        return self.curve[-1].step if self.curve else 0

    @property
    def best(self) -> CurvePoint | None:
        """The point with the highest validation score. Ties go to the latest step, which is trained the longest."""
        validated = [point for point in self.curve if point.validation is not None]
        return max(validated, key=lambda point: (point.validation, point.step), default=None)


def read_progress(store: Store) -> TrainingProgress:
    if not store.exists(PROGRESS_KEY):
        return TrainingProgress()
    return TrainingProgress.model_validate_json(store.read(PROGRESS_KEY))


def write_progress(lease: Lease, progress: TrainingProgress) -> None:
    lease.write(PROGRESS_KEY, progress.model_dump_json())


def has_pending_work(store: Store) -> bool:
    """Return True if training is unfinished or checkpoints await deletion."""
    return not read_progress(store).finished or bool(store.list_names(CHECKPOINTS_DIRECTORY))


def describe_progress(store: Store, total_steps: int) -> str:
    progress = read_progress(store)
    best = f"; best {progress.best.validation:.1%} at step {progress.best.step:,}" if progress.best else ""
    return f"{progress.step:,} of {total_steps:,} steps{best}"
