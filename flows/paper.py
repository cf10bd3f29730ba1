"""The study of Akimoto, Takeoka and Oyamada as one flow."""

from prefect import flow

from distractor.flows.audit import audit_flow
from distractor.flows.compare import compare_flow
from distractor.flows.runtime import artifacts
from distractor.flows.runtime.outcome import Outcome
from distractor.flows.runtime.progress import get_listener
from distractor.flows.runtime.run_names import name_run_by_settings
from distractor.flows.training import train_flow
from distractor.pipelines.audit.reader_resolution import validate_experiments
from distractor.pipelines.fid_training.manifest import open_seed_store
from distractor.pipelines.paper.cohort import COHORT_KEY, select_cohort, write_cohort
from distractor.pipelines.paper.manifest import PaperManifest
from distractor.readers.fid.backend import FidBackend
from distractor.runs.lifecycle import start_run
from distractor.runs.training_questions import find_training_questions
from distractor.settings import AuditSettings, ClusterSettings, DataSettings, PaperSettings, TrainSettings
from distractor.storage.locations import open_store


@flow(name="paper", flow_run_name=name_run_by_settings, persist_result=False)
def paper_flow(settings: PaperSettings) -> Outcome:
    """Train each seed, audit it on the cohort, compare the seeds, and compare the results with the paper's.

    Args:
        settings: The training and the audit. An override replaces all settings.
    """
    from distractor.pipelines.paper.page import READERS_DIRECTORY, SEEDS_DIRECTORY, get_audit_key, write_paper_report

    store, cluster_options = open_store(settings.out), ClusterSettings.extract_from(settings).model_dump()
    training = TrainSettings(**settings.train.model_dump(), **cluster_options, out=store.locate(READERS_DIRECTORY))
    # The data settings are excluded, since the cohort file stores the labels that they produced.
    audit_options = settings.audit.model_dump(exclude={*DataSettings.model_fields, "limit"} - {"matching"})
    audits = [
        AuditSettings(
            **audit_options | cluster_options,
            data=store.locate(COHORT_KEY),
            reader=open_seed_store(open_store(training.out, check=False), seed).location,
            out=store.locate(get_audit_key(seed)),
        )
        for seed in training.seeds
    ]
    # Fail early: invalid experiments or an empty cohort would otherwise raise only after training.
    validate_experiments(audits[0].apply_reader_defaults(FidBackend()), FidBackend())
    next(select_cohort(settings.audit))
    with start_run(store, PaperManifest()) as run:
        run.save_with_previous_settings()
        readers = train_flow(training).out
        get_listener().on_step("Choosing the cohort")
        write_cohort(store, settings.audit, find_training_questions(readers))
        runs = [audit_flow(audit).out for audit in audits]
        if len(runs) > 1:
            compare_flow(runs, store.locate(SEEDS_DIRECTORY))
        get_listener().on_step("Writing the study")
        findings = write_paper_report(store)
        run.save(**settings.model_dump(mode="json"))
        artifacts.create_report_artifacts(store, findings, ["claims", "grid"])
    return Outcome.from_store(store, findings)
