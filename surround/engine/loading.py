"""Loading batches ahead of time in worker processes."""

import gc
from collections.abc import Callable, Generator, Iterable
from dataclasses import fields, replace
from typing import Any, Self

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from surround.engine.signals import obey_only_parent
from surround.errors import InputError


class TensorGroup:
    """Lets a dataclass of tensors, tuples of them and other such groups move as one."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        def changed(value: Any) -> Any:
            if isinstance(value, TensorGroup):
                return value.map(change)
            if isinstance(value, tuple):
                return tuple(map(changed, value))
            return change(value) if isinstance(value, Tensor) else value

        values = {field.name: changed(getattr(self, field.name)) for field in fields(self)}  # type: ignore[arg-type]
        return replace(self, **values)  # type: ignore[type-var]

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return self.map(Tensor.pin_memory)


class _Loads[Key, Item](Dataset):
    def __init__(self, load: Callable[[Key], Item]) -> None:
        self.load = load

    def __getitem__(self, key: Key) -> Item | InputError:
        try:
            return self.load(key)
        except InputError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback


def _unchanged[Item](item: Item) -> Item:
    return item


def _start_worker(worker: int) -> None:
    obey_only_parent()
    threadpool_limits(1)  # torch limits its own, but NumPy's would fight over the same cores


def prefetch[Key, Item](
    load: Callable[[Key], Item], keys: Iterable[Key], workers: int
) -> Generator[Item, None, None]:
    """`map(load, keys)`, in order, computed by `workers` processes, or by this one for 0."""
    loader = DataLoader(
        _Loads(load),
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,  # others import and pickle anew
        collate_fn=_unchanged,
        worker_init_fn=_start_worker,
        pin_memory=torch.cuda.is_available(),
        generator=torch.Generator(),  # leave the global one to the training step
    )
    if workers:
        gc.collect()  # a worker would hang in freeing garbage that has threads, such as a codec
    items = iter(loader)
    try:
        for item in items:
            if isinstance(item, InputError):
                raise item
            yield item
    finally:
        if workers:  # a traceback would keep them alive and working
            items._shutdown_workers()  # type: ignore[attr-defined]
