"""Poisson chaos features and the add-one penalty."""

from poissonrf.atoms import center, rates_for, sample_counts
from poissonrf.chaos import add_one, features, normalize, variance
from poissonrf.energies import energy, energy_floor, expected_energy, importance, sampled_energy
from poissonrf.kernels import Full, LowRank, Product
from poissonrf.layer import GaussianProjection, PoissonFeatures
from poissonrf.learned import FullKernel, LowRankKernel, ProductKernel
from poissonrf.measures import diagnostics, kurtosis, wasserstein
from poissonrf.noise import sparsify
from poissonrf.regularizer import PRESETS, Info, Spec, penalty

__all__ = [
    "PRESETS",
    "Full",
    "FullKernel",
    "GaussianProjection",
    "Info",
    "LowRank",
    "LowRankKernel",
    "PoissonFeatures",
    "Product",
    "ProductKernel",
    "Spec",
    "add_one",
    "center",
    "diagnostics",
    "energy",
    "energy_floor",
    "expected_energy",
    "features",
    "importance",
    "kurtosis",
    "normalize",
    "penalty",
    "rates_for",
    "sample_counts",
    "sampled_energy",
    "sparsify",
    "variance",
    "wasserstein",
]
