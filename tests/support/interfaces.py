"""Describes the public interfaces, each as a dict from a name to what is promised of it."""

import inspect
import re
import subprocess

from support.programs import ROOT

HEADERS = sorted((ROOT / "include/truekern").glob("*.h"))

# The compiler resolves each type, so a parameter's name and a typedef's spelling do not count.
_PROBE = r"""
#include <cstdio>
#include <cxxabi.h>
#include <typeinfo>
#define TYPE(T) abi::__cxa_demangle(typeid(T).name(), nullptr, nullptr, nullptr)
#define FUNCTION(name) printf(#name "\t%s\n", TYPE(decltype(name)));
#define TYPEDEF(name) printf(#name "\t%s\n", TYPE(name));
#define CONSTANT(name) printf(#name "\t%lld\n", (long long)name);
#define STRUCT(name) printf(#name "\t%zu bytes\n", sizeof(name));
#define MEMBER(of, name) printf(#of "." #name "\t%zu bytes at %zu, %s\n", sizeof(of::name), \
                                offsetof(of, name), TYPE(decltype(of::name)));
"""


def _output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def symbols(library):
    names = _output("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    found = {name: node for name, _, node in (name.partition("@@") for name in names)}
    soname = re.search(r"soname: \[(.*)\]", _output("readelf", "-d", library))
    return found | ({"SONAME": soname[1]} if soname else {})


def _members(body):
    for declarator in re.split("[;,]", re.sub(r"\(\*(\w+)\)\([^;]*\)", r"\1", body))[:-1]:
        yield re.findall(r"[A-Za-z_]\w*", re.sub(r"\[.*", "", declarator))[-1]


def c_declarations(folder, headers=HEADERS):
    """Functions, callbacks, constants, and the size and members of structs."""
    text = re.sub(
        r"/\*.*?\*/|^#[^\n]*",
        "",
        "".join(header.read_text() for header in headers),
        flags=re.S | re.M,
    )
    lines = [f"FUNCTION({name})" for name in re.findall(r"TKN_API[^;(]*?(\w+)\(", text)]
    lines += [f"TYPEDEF({name})" for name in re.findall(r"typedef[^;({]*\(\*(\w+)\)", text)]
    for body in re.findall(r"\benum\s*\w*\s*{(.*?)}", text, re.S):
        lines += [f"CONSTANT({name})" for name in re.findall(r"(?:^|,)\s*(\w+)", body)]
    for name, body in re.findall(r"\bstruct (\w+) {(.*?)}", text, re.S):
        lines += [f"STRUCT({name})", *(f"MEMBER({name}, {one})" for one in _members(body))]
    includes = "".join(f'#include "{header}"\n' for header in headers)
    source = f"{includes}{_PROBE}int main() {{ {' '.join(lines)} }}"
    _output("c++", f"-I{ROOT}/include", "-xc++", "-", "-o", folder / "probe", input=source)
    return dict(line.split("\t") for line in _output(folder / "probe").splitlines())


def _parameters(name, function):
    """A line each, so that a new keyword is an addition and a moved parameter is a change."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        promise = parameter.kind.description
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            promise += f", number {place}"
        if parameter.default is not parameter.empty:
            promise += f", default {parameter.default!r}"
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            promise += ", required"
        if parameter.name not in ("self", "cls"):
            yield f"{name}({parameter.name})", promise


def python_names(module):
    def ours(thing):
        return getattr(thing, "__module__", "").startswith(module.__name__)

    def describe(name, thing):
        thing = getattr(thing, "__func__", thing)
        if inspect.isclass(thing):
            yield name, "class"
            for base in thing.__mro__[1:-1]:
                if not base.__name__.startswith("_") and (
                    ours(base) or issubclass(base, Exception)
                ):
                    yield f"{name} is a {base.__name__}", ""
            for base in filter(ours, reversed(thing.__mro__)):
                members = dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
                for key, member in members.items():
                    if key[0] != "_" or key.endswith("__") and inspect.isfunction(member):
                        yield from describe(f"{name}.{key}", member)
        elif inspect.isfunction(thing):
            yield name, "function"
            yield from _parameters(name, thing)
        else:
            yield name, "attribute"

    return dict(pair for name in module.__all__ for pair in describe(name, getattr(module, name)))


# The keys of these objects depend on the input or the machine.
_FREE = {"params", "config", "defines", "versions"}
_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def json_fields(documents, closed=()):
    """Each field's path and type. A field that was only ever null has no type. Objects that are
    named in `closed` are not looked into."""
    types, closed = {}, {*_FREE, *closed}

    def visit(path, value):
        types.setdefault(path, set()).update([] if value is None else [_TYPES[type(value)]])
        if isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)
        elif isinstance(value, dict) and path.rpartition(".")[2] not in closed:
            for key, item in value.items():
                visit(f"{path}.{key}", item)

    for document in documents:
        visit("", document)
    return {path[1:]: " or ".join(sorted(found)) for path, found in types.items() if path}


def flags(command):
    """The options of a command of `truekern help --json`, with their letters and choices."""
    for option in command["options"]:
        flag = f"--{option['name']}"
        yield flag, "with a value" if option["value"] else "alone"
        yield from ((f"{flag}={choice}", "") for choice in option["choices"] or [])
        if option["letter"]:
            yield f"-{option['letter']} is {flag}", ""
