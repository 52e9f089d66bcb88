"""A damaged store is renamed only while nobody is using it."""

import fcntl
import os
import signal
import sqlite3
from contextlib import closing, contextmanager

import pytest
from support.programs import BUILD, FAKE_GPU

DAMAGE = b"damage" * 99


@pytest.fixture
def store(tmp_path):
    (path := tmp_path / "s.db").write_bytes(DAMAGE)
    return path


def line(store):
    return f"tune gemm m=8 n=8 k=8 -d cpu --budget 1ms --store {store}"


@contextmanager
def folder_lock(store, kind):
    """Whether the lock could be had at once."""
    folder = os.open(store.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        yield False
    else:
        yield True
    finally:
        os.close(folder)


@contextmanager
def stopped(cpu, store, moment):
    """A tuner, held at that moment, which must then end well."""
    machine = cpu.but(
        LD_PRELOAD=BUILD / "tests/libstop.so",
        ASAN_OPTIONS=FAKE_GPU["ASAN_OPTIONS"],
        STOP_AT=moment,
        STOP_FILE=store,
    )
    with machine.start(line(store)) as process:
        try:
            state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert state.si_code == os.CLD_STOPPED
            yield lambda: finish(process)
        finally:
            process.kill()


def finish(process):
    process.send_signal(signal.SIGCONT)
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors


def set_aside_if_allowed(store):
    with folder_lock(store, fcntl.LOCK_EX) as allowed:
        if allowed:
            store.rename(f"{store}.damaged-1")
        return allowed


def test_it_does_not_vanish_between_being_seen_and_opened(cpu, store):
    with stopped(cpu, store, "before-open") as go_on:
        set_aside_if_allowed(store)
        go_on()
    assert len(cpu.json(f"tune --list --store {store}")["results"]) == 1


def test_the_journal_of_its_successor_is_not_played_into_it(cpu, store):
    """SQLite finds a journal by name, and takes it for a dead writer's if its own file is free."""
    with stopped(cpu, store, "after-open") as go_on:
        if set_aside_if_allowed(store):
            with closing(sqlite3.connect(store, isolation_level=None)) as successor:
                successor.executescript("PRAGMA synchronous = OFF; BEGIN; CREATE TABLE t (c)")
                journal = store.with_name("s.db-journal").read_bytes()
            store.with_name("s.db-journal").write_bytes(journal)
        go_on()
    assert store.with_name("s.db.damaged-1").read_bytes() == DAMAGE


def test_nobody_enters_while_it_is_renamed(cpu, store):
    with stopped(cpu, store, "before-rename") as go_on:
        with folder_lock(store, fcntl.LOCK_SH) as entered:
            assert not entered
        go_on()


def test_another_programs_lock_on_the_folder_hangs_nothing(cpu, store):
    """As under `flock FOLDER truekern tune`."""
    with folder_lock(store, fcntl.LOCK_EX):
        assert "cannot be set aside: its folder is locked" in cpu.run(line(store), 2).stderr
        assert store.read_bytes() == DAMAGE
        store.unlink()
        cpu.run(line(store))
    assert len(cpu.json(f"tune --list --store {store}")["results"]) == 1
