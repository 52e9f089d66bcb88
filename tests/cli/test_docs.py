"""The Markdown's links lead somewhere, and the options that it names exist."""

import re
import shlex
from collections import Counter

import pytest
from support.programs import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]
PAGES += [ROOT / "tests/README.md"]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
SPAN = re.compile(r"`([^`]+)`")
# Google Benchmark's and pytest-benchmark's are named without their programs.
OPTION = r"(?<!\S)--(?!benchmark)[a-z][\w-]*"


def prose(text):
    return FENCE.sub("", text)


def anchors(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.M)
    names = Counter(re.sub(r"[^\w\- ]", "", name.lower()).replace(" ", "-") for name in headings)
    return {*names, *(f"{name}-{i}" for name, count in names.items() for i in range(1, count))}


def links(text):
    targets = re.findall(r"\]\(([^)\s]+)\)", SPAN.sub("", prose(text)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def broken_links(page, text):
    for target in links(text):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        if not path.exists() or (anchor and anchor not in anchors(path.read_text())):
            yield target


def command_lines(text):
    """The words after each `truekern` that starts a command, up to the command's end."""
    blocks = [body for kind, body in FENCE.findall(text) if kind in ("sh", "console", "yaml")]
    lines = [line for body in blocks for line in body.replace("\\\n", " ").splitlines()]
    for line in lines + SPAN.findall(prose(text)):
        if found := re.search(r"(?:^|[ /(])truekern (?!truekern)([a-z].*)", line, re.S):
            words = shlex.shlex(found[1], posix=True, punctuation_chars="|;&>)")
            words.whitespace_split = True
            try:
                yield list(iter(lambda words=words: words.get_token() or "|", "|"))
            except ValueError:  # it stands within quotes
                yield found[1].split("'")[0].split()


def unknown_in_line(words, commands):
    name = " ".join(words[:2]) if words[0] == "nsys" else words[0]
    if name not in commands:
        yield from [] if words == ["nsys"] else [name]
        return
    rest = iter(words[len(name.split()) :])
    for word in rest:
        flag, equals, _ = word.partition("=")
        if word in ("&&", ";", ">", ")", "--"):
            return
        if not re.match(r"--?[a-zA-Z]", word):
            if name in ("profile", "nvprof", "nsys profile"):
                return
        elif flag not in commands[name]:
            yield f"{name} {flag}"
        elif commands[name][flag] and not equals:
            next(rest, None)


def unknown_options(text, commands):
    for words in command_lines(text):
        yield from unknown_in_line(words, commands)
    known = set().union(*commands.values(), scripts_options())
    for span in SPAN.findall(prose(text)):
        if span.startswith("-") or span.split()[0] in commands:
            yield from set(re.findall(OPTION, span)) - known


def scripts_options():
    folders = [ROOT / name for name in ("benchmarks", "examples", "python")]
    for path in [path for folder in folders for path in folder.rglob("*.py")]:
        yield from re.findall(r'add(?:_argument|option)\(\s*"(--[\w-]+)', path.read_text())


@pytest.fixture(scope="module")
def commands(cpu):
    """For each, whether each of its options takes a value."""
    found = {}
    for command in cpu.json("help")["commands"]:
        flags = found[command["name"]] = {"--help": False, "-h": False}
        for option in command["options"]:
            for flag in f"--{option['name']}", f"-{option['letter']}":
                flags[flag] = bool(option["value"])
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_options(page, commands):
    text = page.read_text()
    assert list(broken_links(page, text)) == []
    assert list(unknown_options(text, commands)) == []


def test_the_index_has_every_page():
    index = ROOT / "docs/README.md"
    pages = {page.name for page in ROOT.glob("docs/*.md") if page != index}
    assert pages - set(links(index.read_text())) == set()


def test_the_checks_find_what_is_wrong(commands):
    text = """[a](bench.md#sweeps) [b](bench.md#sweep) [c](nowhere.md) `--json` `--jason`
```sh
truekern report run.tkn --top 3 \\
    --what-if graphs | sort --reverse
truekern profile -o x --torches python train.py --epochs 3
truekern bnech
```
"""
    assert list(broken_links(ROOT / "docs/x.md", text)) == ["bench.md#sweep", "nowhere.md"]
    wrong = ["report --what-if", "profile --torches", "bnech", "--jason"]
    assert list(unknown_options(text, commands)) == wrong
