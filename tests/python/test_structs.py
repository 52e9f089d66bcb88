"""The package's ctypes layouts are those that the C compiler gives the public headers."""

import ctypes
import re

import pytest
from support import interfaces
from support.programs import ROOT
from truekern import _structs

PUBLIC = {name: value for name, value in vars(_structs).items() if name[0] != "_"}
CLASSES = {name: value for name, value in PUBLIC.items() if isinstance(value, type)}
STRUCTS = [name for name, value in CLASSES.items() if issubclass(value, ctypes.Structure)]
CALLBACKS = [name for name in CLASSES if name.endswith("Fn")]
# As the compiler spells the types that ctypes gives these codes.
SCALARS = {"d": "double", "i": "int", "I": "unsigned int", "l": "long", "L": "unsigned long"}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return interfaces.c_declarations(tmp_path_factory.mktemp("probe"))


def c_name(name):
    return "tkn" + re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)


def pattern(kind):
    """Of the C types that a ctypes type may stand for."""
    if kind is None:
        return "void"
    if issubclass(kind, ctypes.Array):
        return rf"{pattern(kind._type_)} \[{kind._length_}\]"
    if hasattr(kind, "_argtypes_"):
        return rf"{pattern(kind._restype_)} \(\*\)\({', '.join(map(pattern, kind._argtypes_))}\)"
    if kind is ctypes.c_int:
        return r"(int|tkn_\w+)"  # or an enum
    return SCALARS.get(kind._type_, r"[\w *]+\*")


@pytest.mark.parametrize("name", STRUCTS)
def test_a_struct_has_every_member_at_its_offset_with_its_size_and_type(compiled, name):
    struct, prefix = CLASSES[name], c_name(name) + "."
    members = {k.removeprefix(prefix): v for k, v in compiled.items() if k.startswith(prefix)}
    fields = [field for base in struct.__mro__[::-1] for field in vars(base).get("_fields_", ())]
    assert [field for field, _ in fields] == list(members)
    for field, kind in fields:
        place = getattr(struct, field)
        expected = f"{place.size} bytes at {place.offset}, {pattern(kind)}"
        assert re.fullmatch(expected, members[field]), f"{field} is {members[field]} in C"
    assert f"{ctypes.sizeof(struct)} bytes" == compiled[c_name(name)]
    if "size" in members:
        assert struct().size == ctypes.sizeof(struct)


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback_has_its_parameters(compiled, name):
    assert re.fullmatch(pattern(CLASSES[name]), compiled[c_name(name)])


def test_no_other_module_defines_a_struct():
    sources = (ROOT / "python").rglob("*.py")
    defining = [one.name for one in sources if re.search(r"\b_fields_ =", one.read_text())]
    assert defining == ["_structs.py"]
