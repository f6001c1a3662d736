"""Orthogonal frames, tensor layers and the coherence penalty."""

from frames.coherence import block_size, bulk_error, gaussian_top_energy, top_energy
from frames.kinds import Frames, Kind
from frames.layer import FrameAverage
from frames.measures import diagnostics
from frames.regularizer import PRESETS, Info, Spec, penalty
from frames.rotations import average, rotate, sample, unrotate
from frames.schedule import State
from frames.spikes import spike, spike_weights
from frames.tensors import Contraction, TensorTrain, rank_for_budget

__all__ = [
    "PRESETS",
    "Contraction",
    "FrameAverage",
    "Frames",
    "Info",
    "Kind",
    "Spec",
    "State",
    "TensorTrain",
    "average",
    "block_size",
    "bulk_error",
    "diagnostics",
    "gaussian_top_energy",
    "penalty",
    "rank_for_budget",
    "rotate",
    "sample",
    "spike",
    "spike_weights",
    "top_energy",
    "unrotate",
]
