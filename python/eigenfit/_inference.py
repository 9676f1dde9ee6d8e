"""Standard errors, p-values and intervals of a logistic regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._settings import Array


@dataclass(frozen=True, repr=False)
class Inference:
    """The result of `LogisticRegression.infer`. It prints as a table.

    Each array has a row for every class after the first, which it is compared with, and a column for every
    term. These are Wald's figures, from the observed information, with weights counted as repeated rows.

    Attributes
    ----------
    model : LogisticRegression
        The fit, with no penalty.
    terms : list of str
        "intercept", if there is one, and then the columns.
    estimate : ndarray
        The change in the log odds per unit of a column.
    standard_error, z, p_value : ndarray
        The p-value is two-sided, for a true value of 0.
    low, high : ndarray
        The ends of the confidence interval at `level`.
    """

    model: Any
    terms: list[str]
    level: float
    estimate: Array
    standard_error: Array
    z: Array
    p_value: Array
    low: Array
    high: Array

    @property
    def odds_ratio(self) -> Array:
        """The factor on the odds per unit of a column."""
        return _exp(self.estimate)

    @property
    def odds_ratio_interval(self) -> tuple[Array, Array]:
        """The ends of its confidence interval."""
        return _exp(self.low), _exp(self.high)

    def __repr__(self) -> str:
        tail, width = 50 * (1 - self.level), max(map(len, self.terms))
        titles = ["estimate", "std. error", "p-value", f"{tail:g}%", f"{100 - tail:g}%", "odds ratio"]
        columns = [self.estimate, self.standard_error, self.p_value, self.low, self.high, self.odds_ratio]
        first, *others = self.model.classes_.tolist()
        lines = []
        for label, table in zip(others, np.stack(columns, axis=2), strict=True):
            lines += [
                f"{label!r} against {first!r}",
                " " * width + "".join(f"{title:>12}" for title in titles),
            ]
            for term, row in zip(self.terms, table, strict=True):
                lines.append(f"{term:<{width}}" + "".join(f"{value:>12.4g}" for value in row))
        return "\n".join(lines)


def _exp(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.exp(values)
