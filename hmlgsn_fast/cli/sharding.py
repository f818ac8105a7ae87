"""Sharing a stream between two threads, or among the processes that torchrun starts.

Every rank reads the whole input, so all agree on the number of rounds and fail alike on a bad row.
In a round each rank works on one chunk, and rank 0 collects the results in order. Results are host
arrays, so gloo carries them whatever the model's device.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import islice
from typing import Any, TypeVar

from hmlgsn_fast._support import torchrun
from hmlgsn_fast._support.files import as_path
from hmlgsn_fast._support.threads import thread_count
from hmlgsn_fast.text.cuts import counting_cuts

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


def map_and_write(
    work: Callable[[Chunk], Result],
    chunks: Iterable[Chunk],
    write: Callable[[Iterator[tuple[Chunk, Result]]], object],
) -> None:
    """Call `write` once, on rank 0, with each chunk and its result in input order."""
    with counting_cuts(), _collecting_rarely():
        if torchrun.world_size() > 1:
            _over_ranks(work, iter(chunks), write)
        elif thread_count() > 1:
            write(_one_ahead(work, chunks))
        else:
            write((chunk, work(chunk)) for chunk in chunks)


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A chunk is many small objects that die together; the collector need not see each of them."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _one_ahead(
    work: Callable[[Chunk], Result], chunks: Iterable[Chunk]
) -> Iterator[tuple[Chunk, Result]]:
    """Works on each chunk while the one before it is written and the one after it is read."""
    pending: list[tuple[Chunk, Future[Result]]] = []
    with ThreadPoolExecutor(1) as worker:
        try:
            for chunk in chunks:
                pending.append((chunk, worker.submit(copy_context().run, work, chunk)))
                if len(pending) == 2:
                    earlier, result = pending.pop(0)
                    if result.exception():
                        pending.clear()
                    yield earlier, result.result()
        except Exception:  # a bad row does not cost the rows before it
            yield from ((chunk, result.result()) for chunk, result in pending)
            raise
        yield from ((chunk, result.result()) for chunk, result in pending)


def _over_ranks(
    work: Callable[[Chunk], Result],
    chunks: Iterator[Chunk],
    write: Callable[[Iterator[tuple[Chunk, Result]]], object],
) -> None:
    import torch.distributed as dist

    with _communicating():
        dist.init_process_group("gloo")
        dist.barrier()  # A rank that left at once would break the others' start.
    rank, ranks = dist.get_rank(), dist.get_world_size()

    def rounds() -> Iterator[tuple[Chunk, Result]]:
        while batch := list(islice(chunks, ranks)):
            # In an uneven last round, a rank without a chunk still takes part.
            result = work(batch[rank]) if rank < len(batch) else None
            results: list[Any] = [None] * ranks
            with _communicating():
                dist.gather_object(result, results if rank == 0 else None)
            yield from zip(batch, results, strict=False)

    try:
        if rank == 0:
            write(rounds())
        else:
            for _ in rounds():
                pass
    finally:
        dist.destroy_process_group()


def refuse_shared_streams(*sources: str | None) -> None:
    """Ranks that read one pipe would each get a different part of it."""
    for source in filter(None, sources if torchrun.world_size() > 1 else ()):
        if source == "-" or (as_path(source).exists() and not as_path(source).is_file()):
            raise ValueError(f"under torchrun every rank reads {source}, so it must be a file")


@contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise ConnectionError(f"another rank has stopped, or cannot be reached: {cause}") from error
