"""Shortens the wait for the compiler."""

import jax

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
