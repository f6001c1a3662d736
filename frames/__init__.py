"""Orthogonal frames, tensor layers and the coherence penalty."""

from frames.coherence import bulk_error, top_energy
from frames.layer import FrameAverage
from frames.regularizer import PRESETS, Info, Spec, penalty
from frames.rotations import Frames, average, rotate, sample, unrotate
from frames.tensors import Contraction, TensorTrain

__all__ = [
    "PRESETS",
    "Contraction",
    "FrameAverage",
    "Frames",
    "Info",
    "Spec",
    "TensorTrain",
    "average",
    "bulk_error",
    "penalty",
    "rotate",
    "sample",
    "top_energy",
    "unrotate",
]
