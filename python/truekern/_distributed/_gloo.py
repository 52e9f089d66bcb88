"""Connects ranks through torch.distributed, in a gloo group of ours that the program never sees."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import time
from datetime import timedelta
from typing import Any

# We enforce the timeout ourselves, since gloo's does not say which rank is missing.
_NEVER = timedelta(days=7)
_POLL_INTERVAL = timedelta(milliseconds=250)
_GRACE_SECONDS = 2.0


class Gloo:
    """A gather cannot tell who is missing, so each waiting rank writes its round to the store. The
    first rank to give up reads those, and stores the list of absent ranks for the others."""

    def __init__(self) -> None:
        import torch.distributed as dist

        self.started = dist.is_initialized()
        self.rank: int = dist.get_rank() if self.started else int(os.environ["RANK"])
        self.count: int = dist.get_world_size() if self.started else int(os.environ["WORLD_SIZE"])
        self.absent: list[int] | None = None
        self._round = 0
        self._store: Any = None
        self._group: Any = None
        self._kept: list[Any] = []
        self._store_is_rank_0s = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"

    def gather(self, own: bytes, seconds: float) -> bytes | None:
        """Every rank's bytes, or None once `absent` says who did not come."""
        if self.absent is not None:
            return None
        deadline = time.monotonic() + seconds
        self._round += 1
        try:
            if self._group is None:
                self._connect(len(own), deadline)
            self._own[:] = own
            work = self._group.allgather([self._rows], [self._row], self._options)
            # A thread of gloo's that lets go of a Python object needs the GIL, and aborts the
            # process if Python is ending. So we keep two gathers: the first, which holds our
            # tensors, and the latest, which holds the caller's modes, such as torch.device.
            self._kept[1:] = [work]
            self._wait(work, deadline)
            return bytes(self._all)
        except (RuntimeError, TimeoutError):
            self._give_up()
            return None
        except BaseException:
            self.absent = [self.rank]
            raise

    def _open_store(self, seconds: float) -> None:
        import torch.distributed as dist

        if self.started:
            store = dist.distributed_c10d._get_default_store()
        else:
            store = dist.TCPStore(
                os.environ["MASTER_ADDR"],
                int(os.environ["MASTER_PORT"]),
                is_master=self._store_is_rank_0s and self.rank == 0,
                timeout=timedelta(seconds=seconds),
                wait_for_workers=False,
                multi_tenant=True,
            )
        # torchrun's store outlives a process, and may hold the keys of earlier ones.
        prefix = f"truekern/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        turn = store.add(f"{prefix}/joined/{self.rank}", 1)
        self._store = dist.PrefixStore(f"{prefix}/{turn}", store)

    def _connect(self, size: int, deadline: float) -> None:
        import torch
        import torch.distributed as dist

        self._open_store(max(deadline - time.monotonic(), 1))
        self._note_round()
        while not self._store.check([f"round/{rank}" for rank in range(self.count)]):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.01)
        if self._store.check(["verdict"]):
            raise TimeoutError
        patience = timedelta(seconds=max(deadline - time.monotonic(), 10))
        self._group = dist.ProcessGroupGloo(self._store, self.rank, self.count, patience)
        self._options = dist.distributed_c10d.AllgatherOptions()
        self._options.timeout = _NEVER
        self._own, self._all = bytearray(size), bytearray(size * self.count)
        with torch.inference_mode(False):
            self._row = torch.frombuffer(self._own, dtype=torch.uint8)
            self._rows = list(torch.frombuffer(self._all, dtype=torch.uint8).split(size))
        # At exit, the group's destructor would wait for a gather that a lost rank never joins.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _note_round(self) -> None:
        self._store.set(f"round/{self.rank}", str(self._round))

    def _wait(self, work: Any, deadline: float) -> None:
        while True:
            try:
                work.wait(_POLL_INTERVAL)
                return
            except RuntimeError:
                if work.is_completed():
                    work.wait()
                    return
            self._note_round()
            if time.monotonic() > deadline:
                raise TimeoutError

    def _is_behind(self, rank: int) -> bool:
        key = f"round/{rank}"
        return not self._store.check([key]) or int(self._store.get(key)) < self._round

    def _find_absent(self, verdicts: list[list[int]]) -> None:
        with contextlib.suppress(RuntimeError):
            self._note_round()
            behind = list(filter(self._is_behind, range(self.count)))
            # Where several are, some may only be finishing a call.
            until = time.monotonic() + _GRACE_SECONDS
            while len(behind) > 1 and time.monotonic() < until:
                time.sleep(0.005)
                behind = list(filter(self._is_behind, behind))
            verdict = self._store.compare_set("verdict", "", " ".join(map(str, behind)) + " ")
            verdicts.append([int(rank) for rank in verdict.split()])

    def _give_up(self) -> None:
        """In a thread, since the store may be in the very process that hangs."""
        verdicts: list[list[int]] = []
        if self._store is not None:
            thread = threading.Thread(target=self._find_absent, args=(verdicts,), daemon=True)
            thread.start()
            thread.join(5 * _GRACE_SECONDS)
        storeless = [0] if self._store_is_rank_0s and self.rank != 0 else []
        self.absent = verdicts[0] if verdicts else storeless
