"""The compiler's settings."""

import os

import jax
from jaxlib import xla_client

from reglab.base.home import cache_folder

# For a program that runs once, and so takes longer to optimise than to run.
QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
CACHE_BYTES = 2**30


def keep_on_disk() -> None:
    """Turns on JAX's compilation cache. A folder that the user has given it is kept."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def repeatably() -> None:
    """A GPU's scatters and autotuning vary between runs. The user's flags come last, and win."""
    os.environ["XLA_FLAGS"] = f"--xla_gpu_deterministic_ops=true {os.getenv('XLA_FLAGS', '')}"


def flops(lowered: jax.stages.Lowered) -> float:
    """On one device. A CPU client counts them, since those of GPUs and TPUs give no count."""
    program = lowered.compiler_ir("hlo").as_hlo_module()  # type: ignore[union-attr]
    return xla_client._xla.hlo_module_cost_analysis(xla_client.make_cpu_client(), program)["flops"]
