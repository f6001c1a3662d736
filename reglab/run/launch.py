"""Finds the other processes of a launch, from the `hosts` section or the launcher's variables."""

import contextlib
import os
import re
import signal
import socket
from typing import Any

import jax

from reglab.base.errors import UsageError
from reglab.config.hosts import HostsConfig
from reglab.run import stopping
from reglab.run.hosts import slow_hosts

JOINING = 15 * 60  # seconds; a process that fails before it joins cannot tell the others


def connect(hosts: HostsConfig | None, *, is_study: bool) -> None:
    """Joins the other processes, if there are any to join. It must precede any JAX computation."""
    options, hosts = _launched(), hosts or HostsConfig()
    if hosts.count != 1 and (hosts.count or hosts.detect or (options and not is_study)):
        given = {
            "coordinator_address": hosts.coordinator,
            "num_processes": hosts.count,
            "process_id": hosts.index,
            "cluster_detection_method": "deactivate" if hosts.count and not hosts.detect else None,
        }
        options |= {key: value for key, value in given.items() if value is not None}
    elif not _is_tpu_pod():  # whose chips work only as a whole
        return
    options["coordinator_bind_address"] = address = hosts.bind or hosts.coordinator
    if address and options.get("process_id") == 0:
        _check_free(address)
    if "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        options["local_device_ids"] = []  # all that are visible; JAX would take only one
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        with slow_hosts(), stopping.handling(signal.SIG_DFL):  # no handler runs during the wait
            jax.distributed.initialize(
                **options, initialization_timeout=JOINING, shutdown_timeout_seconds=30
            )
    except ValueError as error:
        raise UsageError(f"hosts: {error}") from error
    if jax.default_backend() == "gpu":
        # The hosts autotune together, so one that found the program in its cache would hang them.
        jax.config.update("jax_enable_compilation_cache", False)


def _check_free(address: str) -> None:
    """JAX can crash where it cannot listen."""
    host, _, port = address.rpartition(":")
    try:
        with contextlib.suppress(socket.gaierror):  # an IPv6 address is left to it
            socket.create_server((host, int(port))).close()
    except OSError as error:
        way_out = "choose a free port, or set hosts.bind to an address of this machine"
        raise UsageError(f"hosts: cannot listen: {error}; {way_out}") from error


def _launched() -> dict[str, Any]:
    """JAX's arguments for a launch of several processes. Those that share a node get a GPU each."""
    env = os.environ
    if (count := int(env.get("OMPI_COMM_WORLD_SIZE", 0))) > 1:
        options: dict[str, Any] = {"cluster_detection_method": "ompi"}
        index, place = env["OMPI_COMM_WORLD_RANK"], env["OMPI_COMM_WORLD_LOCAL_RANK"]
        shares_node = env["OMPI_COMM_WORLD_LOCAL_SIZE"] != "1"
        # JAX does not know Open MPI 5, which names a job after mpirun's host and process.
        if job := re.fullmatch(r"\w+-(.+)-(\d+)@\d+", env.get("PMIX_NAMESPACE", "")):
            port = env.get("JAX_COORDINATOR_PORT", 61440 + int(job[2]) % 4096)
            address = env.get("JAX_COORDINATOR_ADDRESS", f"{job[1]}:{port}")
            options = {"cluster_detection_method": "deactivate", "coordinator_address": address}
    elif (count := int(env.get("SLURM_STEP_NUM_TASKS", 0))) > 1:  # set only under srun
        options = {"cluster_detection_method": "slurm"}
        index, place = env["SLURM_PROCID"], env["SLURM_LOCALID"]
        shares_node = count > int(env["SLURM_STEP_NUM_NODES"])
    else:
        return {}
    if shares_node:
        visible = env.get("CUDA_VISIBLE_DEVICES")  # the launcher may have chosen already
        gpu = str(int(place) % len(visible.split(","))) if visible else place
        for platform in ("cuda", "rocm"):
            jax.config.update(f"jax_{platform}_visible_devices", gpu)
    return options | {"num_processes": count, "process_id": int(index)}


def _is_tpu_pod() -> bool:
    if "TPU_ML_PLATFORM" not in os.environ:  # JAX sets it on a TPU; elsewhere, ask no cloud
        return False
    from jax._src.clusters import GceTpuCluster as Cloud

    if workers := os.getenv("TPU_PROCESS_ADDRESSES") or os.getenv("TPU_WORKER_HOSTNAMES"):
        return "," in workers or int(os.getenv("MEGASCALE_NUM_SLICES") or 1) > 1
    return Cloud.is_env_present() and Cloud.get_process_count() > 1
