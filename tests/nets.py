"""Modules and losses as a user would write them. The tests name this file in their configs."""

import flax.linen as nn
import jax.numpy as jnp

import bhreg
import frames
import poissonrf

BASIS = bhreg.full_basis(4, 2, 2, lower_degrees=True)
RATES = poissonrf.rates_for(8, 4)
SCHEDULED = frames.Spec(schedule=True, target=0.1, gradient_weight=1.0)


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        h = nn.BatchNorm(not train, momentum=0.9, axis_name="devices")(nn.Dense(8)(x))
        h = frames.FrameAverage(frames.TensorTrain(8, rank=2), count=2)(nn.relu(h))
        return x + nn.Dropout(0.2, deterministic=not train)(h)


class Net(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, x, train):
        x = Residual()(nn.Dense(8)(x), train)
        x = poissonrf.PoissonFeatures(poissonrf.ProductKernel(8), 4, RATES)(x)
        return bhreg.Polynomial(BASIS, self.width, name="head")(x)


class Step(nn.Module):
    spec: frames.Spec = SCHEDULED

    @nn.compact
    def __call__(self, x, _=None):
        layer = frames.FrameAverage(frames.TensorTrain(4, rank=2), count=2, spec=self.spec)
        return x + layer(nn.softplus(nn.Dense(4)(x))), None


class Deep(nn.Module):
    """Three steps under `nn.scan` and `nn.remat`, on `[batch, time, width]`, and one used twice."""

    @nn.compact
    def __call__(self, x):
        axes = {"params": 0, "constants": 0}
        scanned = nn.scan(nn.remat(Step), variable_axes=axes, split_rngs={"params": True}, length=3)
        x, _ = scanned(name="stack")(nn.Dense(4)(x[..., None]), None)
        twice = Step(name="twice")
        return twice(twice(x)[0])[0]


Jitted = nn.jit(Step)


class Odd(nn.Module):
    """A layer under `nn.jit`, and a partitioned one."""

    @nn.compact
    def __call__(self, x):
        init = nn.with_partitioning(nn.initializers.lecun_normal(), (None, "model"))
        return Jitted(frames.Spec(), name="jitted")(nn.Dense(4, kernel_init=init)(x))[0]


class Counter(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic=True):
        calls = self.variable("counts", "calls", jnp.zeros, (), int)
        mean = self.variable("counts", "mean", jnp.zeros, ())
        if not deterministic and not self.is_initializing():
            calls.value, mean.value = calls.value + 1, x.mean()
        return x


class Plain(nn.Module):
    """Statistics and dropout, and none of the three layers, so that it compiles quickly."""

    width: int = 4

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, axis_name="devices")(nn.Dense(self.width, name="head")(x))
        return nn.Dropout(0.2, deterministic=not train)(nn.relu(x))


def absolute(outputs, targets):
    return jnp.abs(outputs - targets)


def mean_absolute(outputs, targets):
    return absolute(outputs, targets).mean()
