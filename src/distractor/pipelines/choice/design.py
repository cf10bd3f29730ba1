"""The architecture and input format of a trained system, stored in its config.json."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from distractor.errors import BadInputError
from distractor.settings.choice import Format, Method

CONFIG_KEY = "distractor_choice"

Family = Literal["attentive", "gpt", "bert"]


class Design(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    family: Family
    method: Method
    format: Format
    max_tokens: int
    most_options: int  # all-embedded has one class and one segment per option
    dropout: float

    @property
    def options_per_input(self) -> int:
        return {"pair-embedded": 2, "all-embedded": self.most_options}.get(self.method, 1)


def read_design(config: dict[str, Any], name: str) -> Design:
    if CONFIG_KEY not in config:
        raise BadInputError(f"{name} is not trained for multiple choice. Train it with `distractor choice train`.")
    try:
        return Design.model_validate(config[CONFIG_KEY])
    except ValidationError:
        raise BadInputError(f"{CONFIG_KEY} in {name}/config.json is invalid or from a newer version.") from None
