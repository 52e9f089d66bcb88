"""The ranks that this process measures with, if a launcher started it."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int32, c_int64, c_void_p
from typing import Any

from .. import _native
from .._structs import GatherFn, RanksOpts

# What torch.distributed raises when a peer has gone.
_SYMPTOMS = "RuntimeError", "DistBackendError", "DistNetworkError"


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def _torch_has_ranks() -> bool:
    dist: Any = sys.modules.get("torch.distributed")
    if getattr(dist, "is_initialized", bool)():
        return bool(dist.get_world_size() > 1 and dist.get_backend() != "fake")
    names = "RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"
    rank, count, host, port = (os.environ.get(name, "") for name in names)
    return bool(
        host and (rank + count + port).isdecimal() and rank and port and int(count or 0) > 1
    )


class Ranks:
    """There is one for a process, since MPI can start only once."""

    joined: Ranks | None = None

    def __init__(self, timeout_ns: int) -> None:
        self.handle = c_void_p()
        self.error: BaseException | None = None  # raised during a gather, such as Ctrl-C
        self.told = False  # whether the other ranks know of the latest failure
        self._opts = RanksOpts(timeout_ns)
        if "TRUEKERN_RELAY" not in os.environ and _torch_has_ranks():
            self._use_torch()
        _native.call("tkn_ranks_open", byref(self._opts), byref(self.handle))
        self.count: int = _native.function("tkn_ranks_count", c_int32, c_void_p)(self.handle)
        self._pid = os.getpid()

    def _use_torch(self) -> None:
        from ._gloo import Gloo

        try:
            self._link = Gloo()
        except (ImportError, AttributeError) as error:
            raise _native.UnavailableError(f"there is no torch.distributed ({error})") from None
        self._opts.gather = self.callback = GatherFn(self._gather)
        self._opts.rank, self._opts.count = self._link.rank, self._link.count

    def _gather(self, user: int, own: int, to: int, size: int, timeout_ns: int, absent: Any) -> int:
        try:
            notes = self._link.gather(ctypes.string_at(own, size), timeout_ns / 1e9)
        except BaseException as error:
            self.error = error
            return 1
        if notes:
            ctypes.memmove(to, notes, len(notes))
        for rank in self._link.absent or ():
            absent[rank] = 1
        return 0 if notes else 1

    def blame(self, failure: Exception, own: BaseException | None) -> BaseException:
        """What to raise for the library's failure. `own` is what a callback here raised, which is
        only a symptom when a collective in it met a rank that had died."""
        own, self.error = own or self.error, None
        code = getattr(failure, "code", None)
        if code == "rank-lost":
            failure.args = (f"{failure} (rank_timeout= sets how long ranks wait)",)
        if own and code in ("rank-lost", "rank-failed") and type(own).__name__ in _SYMPTOMS:
            failure.__cause__, own = own, None
        return own or failure

    def _close(self) -> None:
        if self._pid == os.getpid():
            _native.function("tkn_ranks_close", None, c_void_p)(self.handle)

    @classmethod
    def join(cls, wanted: bool | None, timeout_ns: int) -> Ranks | None:
        """None when this process is to measure alone."""
        if wanted is not None and not isinstance(wanted, bool):
            raise _native.InputError(f"ranks must be True, False or None, not {wanted!r}")
        alone = os.environ.get("TRUEKERN_ALONE", "0") not in ("", "0")
        if wanted is False or (alone and not wanted):
            return None
        if cls.joined:
            _native.call("tkn_ranks_set_timeout", cls.joined.handle, c_int64(timeout_ns))
            return cls.joined if cls.joined._pid == os.getpid() else None
        try:
            ranks = cls(timeout_ns)
        except _native.UnavailableError as error:
            raise _native.UnavailableError(
                f"the ranks cannot be synchronized: {error}. Call "
                "torch.distributed.init_process_group first, or pass ranks=False to measure alone."
            ) from None
        if ranks.count == 1:
            ranks._close()
            return None
        cls.joined = ranks
        # MPI must be finalized. gloo's peers notice our exit, and the command ends its own relay.
        if not ranks._opts.gather and "TRUEKERN_RELAY" not in os.environ:
            atexit.register(ranks._close)
        return ranks


@contextmanager
def sharing_failure(ranks: Ranks | None) -> Iterator[None]:
    """Tells the other ranks of a failure, unless the library has already done so."""
    if not ranks:
        yield
        return
    ranks.told = False
    try:
        yield
    except Exception as error:
        if not ranks.told:
            fail = _native.function("tkn_ranks_fail", None, c_void_p, c_char_p)
            fail(ranks.handle, describe(error).encode(errors="replace"))
        raise
