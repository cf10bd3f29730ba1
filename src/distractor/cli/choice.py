"""The multiple-choice commands."""

from typing import Annotated

import typer
from typer import Option

from distractor.cli import printing, terminal
from distractor.cli.options import ConfigArgument, ConfigOption, Options, add_settings_options
from distractor.cli.training import RESUME_MESSAGE
from distractor.settings import ChoiceTrainSettings, PredictSettings, StudySettings
lazy from distractor.demo import dialogues
lazy from distractor.flows import calls

app = typer.Typer(no_args_is_help=True, help="Multiple choice: find the wrong options that mislead a reader.")

_SHARED_OPTIONS = "limit precision part answers_are fields device scheduler workers"


@app.command("train")
@add_settings_options(
    ChoiceTrainSettings,
    f"model out dev test method format glove epochs batch_size learning_rate dropout max_tokens {_SHARED_OPTIONS}",
    argument="data",
)
def train_system(options: Options, config: ConfigOption = None) -> None:
    """Train one system. The output directory is a model for `choice predict`."""
    with terminal.run_command(RESUME_MESSAGE) as progress:
        outcome = calls.choice_study(ChoiceTrainSettings.build(config, **options), progress)
    printing.print_outcome(outcome)


@app.command("predict")
@add_settings_options(PredictSettings, f"model out {_SHARED_OPTIONS}", argument="data")
def predict_answers(options: Options, config: ConfigOption = None) -> None:
    """Answer items, with or without a key."""
    with terminal.run_command("Stopped. Run the same command again to resume.") as progress:
        outcome = calls.choice_predict(PredictSettings.build(config, **options), progress)
    printing.print_outcome(outcome, "Predictions")


@app.command("study")
@add_settings_options(StudySettings, "out device scheduler workers")
def run_study(options: Options, config: ConfigArgument) -> None:
    """Train several systems over a grid, select on dev, and compare them."""
    with terminal.run_command(RESUME_MESSAGE) as progress:
        outcome = calls.choice_study(StudySettings.build(config, **options), progress)
    printing.print_outcome(outcome)


@app.command("demo")
def run_demo(out: Annotated[str, Option(help="The output directory.")] = "runs/choice-demo") -> None:
    """Run a tiny study on a bundled sample of dialogues."""
    with terminal.run_command(RESUME_MESSAGE) as progress:
        outcome = calls.choice_study(dialogues.build_demo_settings(out), progress)
    terminal.print_pairs([("Demo", dialogues.CAVEAT)])
    terminal.print_text()
    printing.print_outcome(outcome)
