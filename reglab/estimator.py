"""The formula finder as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

import bhreg


class SparsePolynomial(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """`bhreg.find`, up to this `degree` and `support`. After `fit`, `found_` is its result."""

    def __init__(self, degree: int = 3, support: int = 3) -> None:
        self.degree, self.support = degree, support

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True)
        names = getattr(self, "feature_names_in_", None)
        self.found_ = bhreg.find(X, y, degree=self.degree, support=self.support, names=names)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.found_.predict(validate_data(self, X, reset=False))

    def formula(self, *, digits: int | None = None) -> str:
        """A line for each output, in the names of the data frame's columns."""
        check_is_fitted(self)
        return self.found_.formula(digits=digits)
