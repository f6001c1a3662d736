"""Recovers the Lorenz equations from one trajectory, and slopes with 1% noise."""

import numpy as np
from scipy.integrate import solve_ivp

import bhreg


def lorenz(time: float, state: np.ndarray) -> np.ndarray:
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


states = solve_ivp(lorenz, (0, 20), [-8, 8, 27], t_eval=np.linspace(0, 20, 2000)).y
slopes = lorenz(0, states).T
slopes += 0.01 * slopes.std(0) * np.random.default_rng(0).normal(size=slopes.shape)

found = bhreg.find(states.T, slopes, degree=5, support=3, names=["x", "y", "z"])
for name, formula in zip(found.names, found.formula().splitlines(), strict=True):
    print(f"d{name}/dt = {formula}")
