"""What every map of `cdc.yaml` has in common: an unknown key is an error."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class BadKey(ValueError):
    """A fault in one key of a section, so that the message can point at that key's line."""

    def __init__(self, path: tuple[str, ...], problem: str, remedy: str) -> None:
        self.path, self.problem, self.remedy = path, problem, remedy


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known:
                (nearest,) = get_close_matches(key, known, n=1, cutoff=0)
                raise BadKey((key,), "unknown key", f"Did you mean `{nearest}`? The keys here are: {', '.join(known)}.")
        return {key: value for key, value in data.items() if value is not None}
