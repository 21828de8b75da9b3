"""Devices, processes and precision, through Lightning Fabric."""

import os
from importlib.util import find_spec
from typing import Any

import torch
import torch.distributed as dist
from lightning.fabric import Fabric
from lightning.fabric.plugins import MixedPrecision, environments

from surround.engine.devices import default_device, half_type
from surround.errors import InputError

LAUNCHERS = {
    "pytorch": (environments.TorchElasticEnvironment, "LOCAL_WORLD_SIZE"),
    "slurm": (environments.SLURMEnvironment, "SLURM_NTASKS_PER_NODE"),
    "mpi": (environments.MPIEnvironment, "OMPI_COMM_WORLD_LOCAL_SIZE"),
}
"""Each launcher's environment, and the variable in which it counts a node's processes."""


class Autocast(MixedPrecision):
    """Mixed precision that leaves a batch's types alone: poses must not be rounded to half."""

    def convert_input(self, data: Any) -> Any:
        return data


def launch(
    launcher: str = "none",
    amp: bool = False,
    dtype: str | None = None,
    accelerator: str | None = None,
) -> Fabric:
    """Join the job that `launcher` started. torchrun is recognised without being named."""
    accelerator = accelerator or default_device().type
    plugins: list[Any] = []
    if amp:
        use_fp16 = (getattr(torch, dtype) if dtype else half_type()) == torch.float16
        plugins.append(Autocast("16-mixed" if use_fp16 else "bf16-mixed", accelerator))
    if launcher == "none" and environments.TorchElasticEnvironment.detect():
        launcher = "pytorch"
    if launcher == "none":
        plugins.append(environments.LightningEnvironment())
        return Fabric(accelerator=accelerator, devices=1, plugins=plugins)

    kind, variable = LAUNCHERS[launcher]
    if variable not in os.environ:
        raise InputError(f"--launcher {launcher}: {variable} is not set; see docs/training.md")
    if launcher == "mpi" and not find_spec("mpi4py"):
        raise InputError("--launcher mpi needs mpi4py: pip install mpi4py")
    environment, devices = kind(), int(os.environ[variable])
    nodes = environment.world_size() // devices
    plugins.append(environment)
    fabric = Fabric(
        accelerator=accelerator, strategy="ddp", devices=devices, num_nodes=nodes, plugins=plugins
    )
    fabric.launch()
    return fabric


def gather[T](value: T) -> list[T]:
    """Every process's `value`, by rank."""
    if not dist.is_initialized():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values
