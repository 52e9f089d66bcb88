"""Tab, pressed in the real shells."""

import os
import re
import shlex

import pytest
from support.programs import BUILD
from support.terminals import Terminal, needs

# What is typed, and what the line is after Tab.
LINES = [
    ("ben", "bench "),
    ("--v", "--version "),
    ("help sel", "help selftest "),
    ("bench ge", "bench gemm "),
    ("bench -d cpu gemm m=1 dt", "bench -d cpu gemm m=1 dtype="),
    ("bench gemm dtype=b", "bench gemm dtype=bf16 "),
    ("bench gemm dtype=fp16,b", "bench gemm dtype=fp16,bf16 "),
    ("bench --mode gr", "bench --mode graph "),
    ("bench --mode=gr", "bench --mode=graph "),
    ("bench --device cuda:", "bench --device cuda:0 "),
    ("bench --samples ru", "bench --samples ru"),
    ("bench ke", "bench kernel.cu "),
    ("tune conv2d pass=w", "tune conv2d pass=wgrad "),
    ("report ru", "report run.tkn "),
    ("report tw", "report two\\ words.json "),
    ("report 'two words.json' --perf", "report 'two words.json' --perfetto "),
    ("report --json=ru", "report --json=run.tkn "),
    ("report --by api,ker", "report --by api,kernel "),
    ("explain --what-if ho", "explain --what-if host="),
    ("profile -o ru", "profile -o run.tkn "),
    ("profile --cpu a-rare-pro", "profile --cpu a-rare-program "),
    ("profile python ru", "profile python run.tkn "),
    ("profile python --tor", "profile python --tor"),
    ("nsys p", "nsys profile "),
    ("nsys profile -c n", "nsys profile -c n"),
    ("nsys profile -c cu", "nsys profile -c cudaProfilerApi "),
]

ZSH = "autoload compinit; compinit -u -D"
SETUPS = {
    "bash": ("bash --norc", "source <(truekern completion bash)"),
    "zsh": ("zsh -f", f"bindkey -e; {ZSH}; source <(truekern completion zsh)"),
    "zsh's fpath": (
        "zsh -f",
        f"truekern completion zsh >bin/_truekern; fpath+=($PWD/bin); bindkey -e; {ZSH}",
    ),
    "fish": ("fish --no-config --private", "truekern completion fish | source"),
}


@pytest.mark.parametrize(
    "shell, setup",
    [pytest.param(*how, id=name, marks=needs(how[0].split()[0])) for name, how in SETUPS.items()],
)
def test_tab_completes(tmp_path, shell, setup):
    (tmp_path / "bin").mkdir()
    for name in "run.tkn", "kernel.cu", "two words.json", "bin/a-rare-program":
        (tmp_path / name).touch(0o755 if "/" in name else 0o644)
    # With this there, fish starts no search of the man pages in the background.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    path = os.pathsep.join([str(BUILD), str(tmp_path / "bin"), os.environ["PATH"]])
    variables = {"PATH": path, "HOME": str(tmp_path), "TERM": "xterm"}
    found = []
    with Terminal(shell.split(), cwd=tmp_path, env=variables) as terminal:
        terminal.type(f"{setup}; echo do''ne\n")
        terminal.read("done")
        for typed, _ in LINES:
            # The @ shows whether a space was added; Ctrl-A then makes the line one to print.
            terminal.type(f"truekern {typed}\t@\x01printf '<%s>' \x05; echo do''ne\n")
            shown = terminal.read("done")
            found.append(re.findall(r"<([^<>%]*)>", shown[shown.rindex("<truekern>") :])[1:])
    assert found == [shlex.split(f"{line}@") for _, line in LINES]


def offers(cpu, line):
    _, *rows = cpu.run(f"completion --line {shlex.quote(f'truekern {line}')}").stdout.splitlines()
    return [row.split("\t")[0] for row in rows]


def test_every_option_and_choice_is_offered(cpu):
    commands = cpu.json("help")["commands"]
    assert offers(cpu, "") == [command["name"].split()[0] for command in commands]
    for command in commands:
        options = [option for option in command["options"] if option["effect"] == "followed"]
        names = [f"--{option['name']}" for option in options]
        assert offers(cpu, f"{command['name']} --") == [*names, "--help"]
        for name, option in zip(names, options, strict=True):
            if option["choices"]:
                assert offers(cpu, f"{command['name']} {name} ") == option["choices"]


@pytest.mark.parametrize(
    "line", ["explain x --what-if ", "report x --by ", "bench ", "tune ", "completion "]
)
def test_what_is_offered_is_what_is_taken(cpu, line):
    taken = cpu.refusal(f"{line} zzz").partition("choose from ")[2].split(", ")
    assert [word.rstrip("=:") for word in offers(cpu, line)] == taken


@pytest.mark.parametrize(
    "line",
    ["nothing ", "bench gemm n=1 n", "bench 'gemm m", "report -- --", "env ", "bench \\\x01"],
)
def test_nothing_is_offered_where_nothing_fits(cpu, line):
    assert offers(cpu, line) == []
