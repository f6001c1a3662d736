"""Sparse-interaction polynomial layers and the Bohnenblust-Hille penalty."""

from bhreg.audit import diagnostics, ratio_curve, sup_bounds, worst_response
from bhreg.basis import Basis, basis_from_exponents, full_basis, random_basis
from bhreg.finder import find
from bhreg.found import Found
from bhreg.layer import Polynomial, output_scale
from bhreg.polynomial import evaluate, monomials, normalize
from bhreg.pruning import Pruned, prune
from bhreg.ratio import bound, probe_penalty
from bhreg.regularizer import PRESETS, Info, Spec, State, penalty
from bhreg.text import formula

__all__ = [
    "PRESETS",
    "Basis",
    "Found",
    "Info",
    "Polynomial",
    "Pruned",
    "Spec",
    "State",
    "basis_from_exponents",
    "bound",
    "diagnostics",
    "evaluate",
    "find",
    "formula",
    "full_basis",
    "monomials",
    "normalize",
    "output_scale",
    "penalty",
    "probe_penalty",
    "prune",
    "random_basis",
    "ratio_curve",
    "sup_bounds",
    "worst_response",
]
