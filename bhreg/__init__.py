"""Sparse-interaction polynomial layers and the Bohnenblust-Hille penalty."""

from bhreg.basis import Basis, basis_from_exponents, full_basis
from bhreg.layer import Polynomial
from bhreg.polynomial import evaluate, normalize
from bhreg.ratio import bound, probe_penalty
from bhreg.regularizer import PRESETS, Info, Spec, penalty

__all__ = [
    "PRESETS",
    "Basis",
    "Info",
    "Polynomial",
    "Spec",
    "basis_from_exponents",
    "bound",
    "evaluate",
    "full_basis",
    "normalize",
    "penalty",
    "probe_penalty",
]
