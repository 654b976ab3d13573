"""Finds the translation of a part."""

from collections.abc import Mapping
from typing import Any, TypeVar

from zoo_core import InputError

Translation = TypeVar("Translation")
REASONS = {
    "user-features": "its features are your own Python function",
    "user-module": "its network is your own torch module",
    "neighbour-features": "ONNX would break ties between nearest neighbours differently",
}


def translation(part: Any, known: Mapping[str, Translation]) -> Translation:
    """The entry for this part's kind, or a refusal that says why there is none."""
    if part.kind not in known:
        raise refusal(REASONS.get(part.kind, f"there is no translation of its {part.kind!r} part"))
    return known[part.kind]


def refusal(reason: str) -> InputError:
    """Why a policy cannot be exported, and what to do."""
    return InputError(
        f"This policy cannot be exported to ONNX: {reason}. --format mlflow takes any policy."
    )
