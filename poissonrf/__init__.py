"""Poisson chaos features and the add-one penalty."""

from poissonrf.atoms import center, equal_rates, sample_counts
from poissonrf.chaos import add_one, features, normalize, variance
from poissonrf.energies import energy, expected_energy, sampled_energy
from poissonrf.layer import PoissonFeatures
from poissonrf.regularizer import PRESETS, Info, Spec, penalty

__all__ = [
    "PRESETS",
    "Info",
    "PoissonFeatures",
    "Spec",
    "add_one",
    "center",
    "energy",
    "equal_rates",
    "expected_energy",
    "features",
    "normalize",
    "penalty",
    "sample_counts",
    "sampled_energy",
    "variance",
]
