"""The multiple-choice training flows: a study of several systems, and a single-system study."""

from prefect import flow

from distractor.errors import WorkFailedError
from distractor.flows.runtime import artifacts
from distractor.flows.runtime.outcome import Outcome
from distractor.flows.runtime.progress import get_listener
from distractor.flows.runtime.run_names import name_run_by_settings
from distractor.flows.runtime.training_dispatch import run_trainings
from distractor.runs.lifecycle import start_run
from distractor.settings.choice import ChoiceTrainSettings, StudySettings
from distractor.storage.locations import open_store
from distractor.storage.tables import stage_frames
from distractor.tasks.choice import train_settings


@flow(name="choice-study", flow_run_name=name_run_by_settings, persist_result=False)
def study_flow(settings: StudySettings) -> Outcome:
    """Train multiple-choice systems over a grid, select on dev, and compare them. Finished settings are reused.

    Args:
        settings: The items, the systems and the grid. An override replaces all settings.
    """
    return _run_study(settings)


@flow(name="choice-train", flow_run_name=name_run_by_settings, persist_result=False)
def choice_train_flow(settings: ChoiceTrainSettings) -> Outcome:
    """Train one multiple-choice system. Interrupted training resumes from its last checkpoint.

    Args:
        settings: The items and the system. An override replaces all settings.
    """
    return _run_study(settings.to_study())


def _run_study(settings: StudySettings) -> Outcome:
    from distractor.pipelines.choice import planning, publishing

    store, settings = open_store(settings.out), settings.apply_environment()
    get_listener().on_step("Reading the items")
    study, staged = planning.plan_study(settings)
    planned = {setting.key: setting for setting in study.planned}
    with start_run(store, study) as run:
        run.save()
        stage_frames(store, staged)
        stores = {key: setting.open_store(store) for key, setting in planned.items()}
        total_steps = sum(map(study.count_steps, planned.values()))
        failures = run_trainings(settings, train_settings, {"out": store.location, "study": study}, stores, total_steps)
        get_listener().on_step("Writing the report")
        if findings := publishing.publish_study(store, study):
            artifacts.create_report_artifacts(store, findings, ["systems"])
        if failures:
            causes = "".join(
                f"\n  {planned[f.job].system}, rate {planned[f.job].learning_rate:g}: {f.cause}" for f in failures
            )
            raise WorkFailedError(f"Some settings failed. The finished ones are kept in {store.location}.{causes}")
    return Outcome.from_store(store, findings)
