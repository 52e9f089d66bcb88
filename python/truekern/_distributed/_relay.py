"""The command's relay under torchrun. src/bench/ranks/relay.c describes the packets."""

from __future__ import annotations

import os
import socket
import struct
import sys

from ._gloo import Gloo

_HEAD = struct.Struct("=Qq")
_GATHERED, _FAILED, _ABSENT = range(3)
_UNAVAILABLE = 3


def main() -> None:
    reports = int(os.environ["TRUEKERN_REPORTS"])
    try:
        link = Gloo()
    except Exception as error:  # a broken installation raises all sorts
        cause = " ".join(str(error).split())
        line = f"{sys.executable} has no torch.distributed ({cause}); set TRUEKERN_PYTHON"
        os.write(reports, f"{_UNAVAILABLE} {line}\n".encode(errors="replace"))
        return
    os.write(reports, b"0\n")
    with socket.socket(fileno=int(os.environ["TRUEKERN_RELAY"])) as command:
        while request := command.recv(4096):
            ticket, timeout_ns = _HEAD.unpack_from(request)
            own = request[_HEAD.size :]
            notes = link.gather(own, timeout_ns / 1e9)
            for rank in range(link.count):
                state = _GATHERED if notes else _ABSENT if rank in (link.absent or ()) else _FAILED
                note = notes[rank * len(own) :][: len(own)] if notes else own
                command.send(_HEAD.pack(ticket, state) + note)
    os._exit(0)
