"""Holds the public interfaces to the lists in tests/data/promises. `make promises` adds more."""

import pytest
import truekern
from support import interfaces
from support.documents import Documents
from support.programs import BUILD, DATA

LISTS = DATA / "promises"
WITH_JSON = [name for name in vars(Documents) if not name.startswith("_")]


def differences(promised, found):
    """What is broken, and what is new. An empty promise is only that the name exists."""
    broken = [
        f"{name}: {promise} is {'now ' + found[name] if name in found else 'gone'}"
        for name, promise in promised.items()
        if name not in found or promise and found[name] and promise != found[name]
    ]
    new = {name: found[name] for name in found.keys() - promised.keys()}
    broken += [
        f"{name} is new, and has no default"
        for name, promise in new.items()
        if promise.endswith("required") and name.partition("(")[0] in promised
    ]
    return broken, new


@pytest.fixture
def hold(request):
    def check(name, found):
        path = LISTS / f"{name}.txt"
        lines = path.read_text().splitlines() if path.exists() else []
        promised = dict(line.partition(": ")[::2] for line in lines)
        broken, new = differences(promised, found)
        assert found and not broken, "\n".join([f"promises of {path.name} are broken:", *broken])
        if request.config.getoption("--promise"):
            lines += [f"{name}: {promise}" if promise else name for name, promise in new.items()]
            path.write_text("".join(f"{line}\n" for line in sorted(lines)))
        else:
            assert not new, f"`make promises` adds these to {path.name}: {sorted(new)}"

    return check


def test_a_loss_and_a_change_are_told_from_an_addition():
    promised = {"kept": "1", "lost": "2", "changed": "3", "null here": "4"}
    found = {"kept": "1", "changed": "5", "null here": "", "added": "6"}
    assert differences(promised, found) == (
        ["lost: 2 is gone", "changed: 3 is now 5"],
        {"added": "6"},
    )
    found = {"f": "function", "f(x)": "keyword-only, required"}
    assert differences({"f": "function"}, found)[0] == ["f(x) is new, and has no default"]
    assert differences({}, found)[0] == []


@pytest.mark.parametrize(
    "library", ["truekern", "truekern_tune", "truekern_record", "truekern_mpi"]
)
def test_exported_symbols(hold, library):
    hold(f"lib{library}", interfaces.symbols(BUILD / f"lib{library}.so"))


def test_c_declarations(hold, tmp_path):
    found = interfaces.c_declarations(tmp_path)
    for struct in [name for name, promise in found.items() if promise.endswith(" bytes")]:
        members = [promise for name, promise in found.items() if name.startswith(f"{struct}.")]
        if f"{struct}.size" in found:
            # It may grow. A later member in its padding would read an older program's garbage.
            size = int(found.pop(struct).split()[0])
            assert sum(int(one.split()[0]) for one in members) == size, f"{struct} has padding"
    hold("c", found)


def test_python_names(hold):
    hold("python", interfaces.python_names(truekern))


def test_flags(hold, cpu):
    found = {}
    for command in cpu.json("help")["commands"]:
        name, flags = command["name"], dict(interfaces.flags(command))
        assert ("--json" in flags) == (name in WITH_JSON), f"see {name} in documents.py"
        found |= {f"{name} {flag}": promise for flag, promise in flags.items()}
    hold("flags", found)


@pytest.mark.parametrize("command", WITH_JSON)
def test_json_fields(hold, fake, fake_profiler, tmp_path, command):
    documents = getattr(Documents(fake, fake_profiler, tmp_path), command)()
    closed = [] if command == "env" else ["environment"]
    hold(f"json-{command}", interfaces.json_fields(documents, closed))
