"""SIGTERM, which schedulers and torchrun send to every process of a job before they kill it."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from lightning.fabric import Fabric


@contextmanager
def sigterm_deferred(fabric: Fabric) -> Iterator[Callable[[], bool]]:
    """The signal takes effect when the block ends.

    Gives a function that all processes call together, to learn whether any has received it.
    """
    received = threading.Event()

    def is_due() -> bool:
        if fabric.all_reduce(torch.tensor(float(received.is_set())), reduce_op="sum"):
            received.set()
            return True
        return False

    if threading.current_thread() is not threading.main_thread():  # as in a wandb sweep
        yield is_due
        return
    usual = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield is_due
    finally:
        signal.signal(signal.SIGTERM, usual)
    if received.is_set():
        signal.raise_signal(signal.SIGTERM)


def obey_only_parent() -> None:
    """For a loader's worker, which must outlive the step that its parent is finishing."""

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait, daemon=True).start()
