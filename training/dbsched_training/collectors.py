"""Where jobs are played: in this process, in a pool or on Ray. The result is the same."""

import multiprocessing
import os
import signal
import site
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from dbsched_training.collect import Episode, Job, play

Collect = Callable[[Sequence[Job]], list[Episode]]


def collect_here(work: Sequence[Job]) -> list[Episode]:
    return [episode for job in work for episode in play(job)]


@contextmanager
def collectors(workers: int, ray_address: str | None = None) -> Iterator[Collect]:
    """This many local workers, or else the Ray cluster at this address ("local" starts one)."""
    # The networks are too small to gain from more, and results would vary with the core count.
    torch.set_num_threads(1)
    if ray_address:
        with _private_ray() if ray_address == "local" else nullcontext():
            import ray

            with ray.init(ray_address, include_dashboard=False):
                remote = ray.remote(play).remote
                yield lambda work: list(chain(*ray.get(list(map(remote, work)))))
    elif workers == 1:
        yield collect_here
    else:
        # A forked process cannot use torch once its parent has.
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
        try:
            yield lambda work: list(chain(*pool.map(play, work)))
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _private_ray() -> Iterator[None]:
    """A Ray that starts in here stays on loopback, reports to no one and leaves no files."""
    before = dict(os.environ)
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata services where it is, reporting or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Despite its name, it binds Linux too.
        )
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


def _start_worker() -> None:
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool whose owner was killed would wait for work for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
