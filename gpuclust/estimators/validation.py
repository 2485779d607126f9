"""Validation of estimator parameters."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, NamedTuple


class Options(NamedTuple):
    """One of the strings `values`. `hint` is appended to their list in the error message."""

    values: Collection[str]
    hint: str = ""

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, str) and value in self.values

    def __str__(self) -> str:
        return f"one of {', '.join(self.values)}{self.hint}"


class Interval(NamedTuple):
    """A finite number of type `kind` in [low, high], or None if `is_optional`."""

    kind: type
    low: float
    high: float = math.inf
    is_optional: bool = False

    def __contains__(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, self.kind):
            return value is None and self.is_optional
        return self.low <= value <= self.high and value != math.inf  # type: ignore[operator]

    def __str__(self) -> str:
        noun = "integer" if self.kind is Integral else "number"
        text = f"a finite {noun} in [{self.low}, {self.high}]"
        if self.high == math.inf and 0 < self.low <= 1:
            text = f"a positive {noun}"
        return f"None or {text}" if self.is_optional else text


OPTIONAL_COUNT = Interval(Integral, 1, is_optional=True)
POSITIVE = Interval(Real, math.ulp(0))
OPTIONAL_POSITIVE = Interval(Real, math.ulp(0), is_optional=True)


def validate_parameters(estimator: Any, **constraints: Options | Interval) -> None:
    """Raise a ValueError for the first parameter of `estimator` that violates its constraint."""
    for name, constraint in constraints.items():
        if (value := getattr(estimator, name)) not in constraint:
            # An array or a matrix is identified by its type, to keep the message short.
            actual = type(value).__name__ if hasattr(value, "shape") else repr(value)[:60]
            raise ValueError(f"{name} must be {constraint}; got {actual}")
