"""Expert parallelism between processes, without torch."""

import os
from _thread import allocate_lock
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, Self, SupportsIndex

from moeferry import _native
from moeferry._arrays import library_of, mark_changed, view
from moeferry._ops import Array, integer


class Handle(NamedTuple, Generic[Array]):
    """What `Group.dispatch` gave this rank, and what `Group.combine` needs to send it back."""

    counts: Array
    """[E / size]: the rows that each of this rank's experts has, without padding."""
    offsets: Array
    """[E / size + 1]: each one's first row, then the number of rows."""
    tokens: int
    routing: _native.Routing


class Group:
    """Processes that share the experts: rank r owns the r-th equal block.

    Every rank makes the same calls, in the same order. If one rank's arguments are wrong, or the ranks
    disagree on a shape or type, all raise and can go on. If a rank is lost, the others raise GroupError.
    GPU arrays pass through pinned host buffers; a GPU cluster is better served by `moeferry.torch`.
    """

    def __init__(
        self,
        rank: int,
        size: int,
        *,
        transport: str = "auto",
        store: str | None = None,
        job: str | None = None,
        timeout: float = 300,
    ) -> None:
        """Returns once all ranks have joined. A wait may go `timeout` seconds without progress."""
        self.rank, self.size = integer("rank", rank), integer("size", size)
        self._busy = allocate_lock()
        texts = (os.fsencode(text or "") for text in (transport, store, job))
        link = _native.Link(self.rank, self.size, next(texts), next(texts), next(texts), timeout)
        self._link: _native.Link | None = link
        self.transport = link.transport

    @classmethod
    def from_env(cls, transport: str = "auto", *, timeout: float | None = None) -> Self:
        """Takes rank and size from the launcher, and MOEFERRY_STORE, MOEFERRY_JOB and MOEFERRY_TIMEOUT."""
        rank, size, store, job, seconds = _native.options_from_env()
        return cls(
            rank,
            size,
            transport=transport,
            store=store,
            job=job,
            timeout=seconds if timeout is None else timeout,
        )

    def dispatch(
        self, x: Array, topk_ids: Any, num_experts: SupportsIndex, align: SupportsIndex = 1
    ) -> tuple[Array, Handle[Array]]:
        """Sends this rank's tokens ([T, H]) to their experts. Returns its own experts' rows, from all.

        The rows are ordered by expert, rank and token, and each expert's start at a multiple of `align`.
        """
        with self._using() as link:
            with _declining(link):
                library, source, ids = library_of(x), view("x", x), view("topk_ids", topk_ids)
                experts, align = integer("num_experts", num_experts), integer("align", align)
                _native.route_plan(ids, experts, align)  # It checks the numbers that size the next two.
                counts, offsets = (
                    library.empty(x, (experts // self.size + extra,), int32=True) for extra in (0, 1)
                )
                parts = view("counts", counts), view("offsets", offsets)
                stream = library.current_stream(x) or library_of(topk_ids).current_stream(topk_ids)
            routing = link.route(ids, experts, align, *parts, stream)
            with _declining(link):
                rows: Array = library.empty(x, (routing.num_rows, source.width))
                target = view("rows", rows)
            link.dispatch(routing, source, target, stream)
        return rows, Handle(counts, offsets, ids.height, routing)

    def combine(
        self, rows: Array, handle: Handle[Any], weights: object = None, *, out: Array | None = None
    ) -> Array:
        """Sums each of this rank's tokens' rows, wherever they are, times its `weights` ([T, K])."""
        with self._using() as link:
            with _declining(link):
                if not (isinstance(handle, Handle) and isinstance(handle.routing, _native.Routing)):
                    raise TypeError(f"handle must be from Group.dispatch, but is a {type(handle).__name__}")
                library, source = library_of(rows), view("rows", rows)
                factors = None if weights is None else view("weights", weights)
                result: Array = library.empty(rows, (handle.tokens, source.width)) if out is None else out
                target, stream = view("out", result), library.current_stream(rows)
            link.combine(handle.routing, source, factors, target, stream)
        mark_changed(result)
        return result

    def barrier(self) -> None:
        with self._using() as link:
            link.barrier()

    def close(self) -> None:
        """Leaves the group, without waiting for the other ranks."""
        if self._link:
            with self._using() as link:
                self._link = None
                link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Group(rank={self.rank}, size={self.size}, transport={self.transport!r})"

    @contextmanager
    def _using(self) -> Iterator[_native.Link]:
        if not self._busy.acquire(blocking=False):
            raise ValueError("another thread is using this group; give each thread its own")
        try:
            if self._link is None:
                raise ValueError("the group is closed; open a new one")
            yield self._link
        finally:
            self._busy.release()


@contextmanager
def _declining(link: _native.Link) -> Iterator[None]:
    """An error on this rank reaches the others, which would otherwise wait for it."""
    try:
        yield
    except Exception as error:
        link.decline(str(error).encode(errors="replace"))
        raise
