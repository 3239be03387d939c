"""What the diagnostics share at their edges: checks of arguments, JSON values and wording."""

from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from typing import Any

from streamhs.support.errors import InputError

DELTA = 0.05


def check_share(name: str, value: object, below: float = 1.0) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < below:
        raise InputError(
            f"{name}={value!r} cannot be used. It must be above 0 and below {below:g}, like 0.05."
        )
    return float(value)


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(
            f"{name}={value!r} cannot be used. It must be a whole number, {least} or more."
        )
    return int(value)


def check_threshold(threshold: object, n_classes: int) -> float | None:
    if threshold is None:
        return None
    if n_classes > 2:
        raise InputError(
            f"threshold={threshold!r} is for two classes, and this model has {n_classes:,}. Leave "
            "it out, or fit one class against the rest with --positive."
        )
    return check_share("threshold", threshold)


def as_json(value: Any) -> Any:
    """A result as JSON values, without the bulky fields that its repr leaves out."""
    if is_dataclass(value):
        return {f.name: as_json(getattr(value, f.name)) for f in fields(value) if f.repr}
    if isinstance(value, tuple | list):
        return [as_json(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def percentage(share: float) -> str:
    """To three digits however small, and never with an exponent."""
    decimals = max(2 - int(f"{100 * share:.2e}".partition("e")[2]), 0)
    digits = f"{100 * share:.{decimals}f}"
    return (digits.rstrip("0").rstrip(".") if decimals else digits) + "%"
