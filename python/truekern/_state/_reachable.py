"""What a callable can reach through its closure, its globals and their attributes."""

from __future__ import annotations

import collections
import ctypes
import dis
import enum
import functools
import io
import itertools
import numbers
import operator
import os
import site
import sys
import sysconfig
import threading
import types
import weakref
import zlib
from array import ArrayType
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from .._frameworks import _arrays

ABSENT = object()
SCALARS = frozenset((int, float, complex, bool, str, bytes, type(None)))
_FRAMEWORKS = frozenset(("torch", "numpy", "cupy", "triton", "jax", "numba", "truekern"))
# Their objects hold compiled kernels and handles, which are to outlive a trial.
_CLOSED = ("triton.", "cupy.", "jax.", "numba.", "truekern.", "torch._", "torch.cuda.", "_pytest.")
_STANDARD = sysconfig.get_path("stdlib")
_LIBRARIES = (_STANDARD, "<frozen", site.getusersitepackages(), *site.getsitepackages())
_RECORDS = "SimpleNamespace", "Namespace", "ChainMap", "UserDict", "UserList"
_MOST_SUMMED = 1 << 16
_TYPE_AND_SHAPE = operator.attrgetter("dtype", "shape")


class Attributes:
    """Some or all of an object's attributes, where it has no dict that can be written."""

    def __init__(self, owner: Any, names: Iterable[str], base: Any = object) -> None:
        self.owner, self.names, self.base = owner, list(names), base

    def __iter__(self) -> Iterator[Any]:
        if self.base is type:
            return (vars(self.owner).get(name, ABSENT) for name in self.names)
        return (getattr(self.owner, name, ABSENT) for name in self.names)

    def put(self, name: str, value: Any) -> None:
        if value is ABSENT:
            self.base.__delattr__(self.owner, name)
        else:
            self.base.__setattr__(self.owner, name, value)


class Globals:
    """The module variables that the code refers to."""

    def __init__(self, owner: dict[str, Any]) -> None:
        self.owner = owner
        self.names: list[str] = []

    def __iter__(self) -> Iterator[Any]:
        return map(self.owner.get, self.names, itertools.repeat(ABSENT))

    def put(self, name: str, value: Any) -> None:
        if value is ABSENT:
            del self.owner[name]
        else:
            self.owner[name] = value


class Cell:
    names = ("cell_contents",)

    def __init__(self, owner: types.CellType) -> None:
        self.owner = owner

    def __iter__(self) -> Iterator[Any]:
        try:
            yield self.owner.cell_contents
        except ValueError:
            yield ABSENT

    def put(self, _: str, value: Any) -> None:
        if value is ABSENT:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value


class _Names(NamedTuple):
    """The names used by a function's code, and by the functions nested in it."""

    every: tuple[str, ...]
    variables: tuple[str, ...]  # global ones
    imports: tuple[str, ...]


@functools.lru_cache(1024)
def _names_in(code: types.CodeType) -> _Names:
    steps = list(dis.get_instructions(code))
    texts = (c for c in code.co_consts if isinstance(c, str) and c.isidentifier())
    own = _Names(
        (*code.co_names, *texts),
        tuple(s.argval for s in steps if s.opname.endswith("_GLOBAL") or s.opname == "LOAD_NAME"),
        tuple(s.argval for s in steps if s.opname == "IMPORT_NAME"),
    )
    inner = (_names_in(c) for c in code.co_consts if isinstance(c, types.CodeType))
    parts = zip(own, *inner, strict=True)
    return _Names(*(tuple(dict.fromkeys(itertools.chain(*part))) for part in parts))


@functools.cache
def _shared_types() -> tuple[type, ...]:
    import logging  # here, since it would slow `import truekern`

    return threading.Thread, logging.Handler, logging.Logger


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _file_of(module: Any) -> str:
    """A built-in module counts as one of the standard library."""
    space = getattr(module, "__dict__", {})
    built_in = space.get("__name__") in sys.builtin_module_names
    return _STANDARD if built_in else str(space.get("__file__"))


def _is_scalar(value: Any) -> bool:
    is_numpys = type(value).__module__ == "numpy" and hasattr(value, "dtype")
    return is_numpys or isinstance(value, (numbers.Number, str, bytes, enum.Enum, range, slice))


def random_source(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How to get and set the state of a generator of random numbers."""
    for base in type(value).__mro__:
        if (base.__module__, base.__name__) == ("random", "Random"):
            return (value.getstate, value.setstate) if "System" not in str(type(value)) else None
        if _package(base) in ("torch", "numpy") and hasattr(base, "set_state"):
            return value.get_state, value.set_state
        if _package(base) == "numpy" and base.__name__ in ("Generator", "BitGenerator"):
            bits = getattr(value, "bit_generator", value)
            return functools.partial(getattr, bits, "state"), functools.partial(
                setattr, bits, "state"
            )
    return None


class Reachable:
    """The objects reachable from `roots`. It follows the user's code, but not libraries' code."""

    def __init__(self, roots: Iterable[Any], most: int = sys.maxsize) -> None:
        """It stops after `most` values."""
        self.holders: list[Any] = []  # dicts, lists, sets, deques, and the three classes above
        self.arrays: list[Any] = []
        self.generators: list[Any] = []
        self.iterators: list[Any] = []
        self.files: set[str] = set()
        self._token = object()
        self._sized: list[Collection[Any]] = []
        self._facts: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self._names: dict[str, None] = {}
        self._spaces: dict[int, Globals] = {}
        self._modules: list[dict[str, Any]] = []
        self._queue = collections.deque(roots)
        self._own = {_package(getattr(r, "func", r)) for r in self._queue} - _FRAMEWORKS
        self._own -= sys.stdlib_module_names
        while self._queue and most:
            while self._queue and most:
                most -= 1
                self._visit(self._queue.popleft())
            for space in self._modules:
                self._enter_globals(space, [name for name in self._names if name in space])
        self.holders += self._spaces.values()
        self._has_uninitialized = any(map(is_uninitialized, self.arrays))
        self._summary: Any = frozenset([tuple(self._facts)])  # a frozenset caches its hash
        self._views = [
            view
            for one in self.holders
            for view in ((one, one.values()) if isinstance(one, dict) else (one,))
            if one or not isinstance(one, Collection)
        ]
        self._sized += [one for one in self.holders if isinstance(one, Collection)]
        self._held, self._sizes = list(itertools.chain(*self._views)), list(map(len, self._sized))

    def is_current(self) -> bool:
        """Whether another walk would find the same objects. This takes far less time."""
        now = itertools.chain.from_iterable(self._views)
        return self._sizes == list(map(len, self._sized)) and all(
            map(operator.is_, now, self._held)
        )

    def fingerprint(self, ignored: Collection[int] | None) -> Hashable:
        """A hashable summary of the state. It covers arrays' values, except for trainable weights
        and arrays whose ids are `ignored`; None ignores all values."""
        # A model has hundreds of weights, so no Python runs for each.
        arrays = (
            [a for a in self.arrays if not is_uninitialized(a)]
            if self._has_uninitialized
            else self.arrays
        )
        names = itertools.repeat("requires_grad")
        learns = tuple(map(getattr, arrays, names, itertools.repeat(False)))
        data = () if ignored is None else itertools.compress(arrays, map(operator.not_, learns))
        contents = [id(a) in (ignored or ()) or self._contents(a) for a in data]
        return self._summary, tuple(map(_TYPE_AND_SHAPE, arrays)), learns, *contents

    def _contents(self, array: Any) -> Hashable:
        """A cheap token that changes when the array's values do."""
        if _arrays.kind(array) == "torch":
            if array.is_cpu and type(array) is sys.modules["torch"].Tensor and array.numel() == 1:
                return repr(array.item())
            return weakref.ref(array), array.is_inference() or array._version
        if _arrays.kind(array) == "numpy":
            return zlib.crc32(array.flat[:: array.size // _MOST_SUMMED | 1].tobytes())
        return self._token

    def integers(self) -> list[int]:
        """The integers in global and closure variables, which may be problem sizes."""
        variables = (one for one in self.holders if isinstance(one, (Globals, Cell)))
        return [value for one in variables for value in one if isinstance(value, int)]

    def _is_users(self, file: str, package: str) -> bool:
        installed = file.startswith(_LIBRARIES) or package in _FRAMEWORKS
        return package in self._own or not installed

    def _hold(self, holder: Any) -> None:
        self.holders.append(holder)
        self._follow(holder)
        if isinstance(holder, dict):
            self._follow(holder.values())

    def _follow(self, values: Iterable[Any]) -> None:
        before = len(self._queue)
        self._queue.extend(values)
        self._facts.append(len(self._queue) - before)

    def _enter_globals(self, space: dict[str, Any], names: Iterable[str]) -> None:
        known = self._spaces.setdefault(id(space), Globals(space))
        fresh = [n for n in names if n not in known.names and not n.startswith("__")]
        known.names += fresh
        self._follow(space.get(name, ABSENT) for name in fresh)

    def _visit(self, value: Any) -> None:
        if type(value) in SCALARS:
            # 0.0, -0.0, 0 and False are all equal, and NaN is equal to nothing.
            self._facts.append(value.hex() if type(value) is float else (type(value), value))
            if type(value) is str and len(value) < 100:
                self._names[value] = None  # as in getattr(kernels, name)
        elif id(value) in self._seen:
            self._facts.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._facts.append(type(value))
            self._enter(value)

    def _enter(self, value: Any) -> None:
        if _arrays.kind(value):
            self.arrays.append(value)
        elif isinstance(value, types.FunctionType):
            self._enter_function(value)
        elif isinstance(
            value, (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
        ):
            self._facts.append(getattr(value, "__name__", None))
            self._follow([value.__self__, getattr(value, "__func__", None)])
        elif isinstance(value, functools.partial):
            self._follow([value.func, value.args, value.keywords])
        elif isinstance(value, property):
            self._follow([value.fget, value.fset])
        elif isinstance(value, (staticmethod, classmethod)):
            self._follow([value.__func__])
        elif isinstance(value, types.ModuleType):
            self._facts.append(value)
            if self._is_users(_file_of(value), value.__name__.partition(".")[0]):
                self._modules.append(vars(value))
        elif isinstance(value, type):
            self._enter_class(value)
        elif _is_scalar(value):
            self._facts.append(repr(value))
        elif (
            isinstance(value, ctypes._SimpleCData)
            and vars(type(value)).get("_type_", "z") not in "zZO"
        ):
            self._hold(Attributes(value, ["value"], type(value)))
        elif random_source(value):
            self.generators.append(value)
        else:
            self._enter_object(value)

    def _enter_function(self, function: types.FunctionType) -> None:
        code, wrapped = function.__code__, vars(function).get("__wrapped__")
        self._facts.append(code)
        space = function.__globals__
        package = str(space.get("__name__")).partition(".")[0]
        if self._is_users(code.co_filename, package):
            names = _names_in(code)
            self.files.add(code.co_filename)
            self._names.update(dict.fromkeys(names.every))
            self._enter_globals(space, names.variables)
            if "globals" in names.variables:
                self._modules.append(space)
            self._hold(Attributes(function, ("__code__", "__defaults__", "__kwdefaults__")))
            self._hold(vars(function))
            # An import inside the function binds no global.
            for name in names.imports:
                beside = f"{space.get('__package__')}.{name}".rstrip(".")
                self._follow(map(sys.modules.get, (name, name.partition(".")[0], beside)))
            if "environ" in names.every or "getenv" in names.every:
                self._follow([vars(os.environ)["_data"]])
        elif wrapped:
            self._follow([wrapped])
            return
        for cell in function.__closure__ or ():
            self._hold(Cell(cell))

    def _enter_class(self, cls: type) -> None:
        self._facts.append(cls)
        if self._is_users(_file_of(sys.modules.get(cls.__module__)), _package(cls)):
            own = vars(cls)
            names = [n for n in own if not n.startswith(("__", "_abc_")) or callable(own[n])]
            self._hold(Attributes(cls, names, type))
            self._sized.append(own)
            self._follow(cls.__bases__)

    def _enter_object(self, value: Any) -> None:
        cls = type(value)
        is_container = True
        if isinstance(value, (dict, list, set, bytearray, collections.deque, ArrayType)):
            self._hold(value)
        elif isinstance(value, (tuple, frozenset)):
            self._follow(value)
        else:
            is_container = False
        if is_container and cls.__module__ in ("builtins", "collections", "array"):
            return
        space = vars(value) if cls.__dictoffset__ else {}
        file = _file_of(sys.modules.get(cls.__module__))
        is_standard = _package(cls) in sys.stdlib_module_names and file.startswith(_LIBRARIES)
        if hasattr(cls, "__next__") and not self._is_users(file, _package(cls)):
            if not isinstance(value, io.IOBase):
                self.iterators.append(value)
        elif (
            (is_standard and cls.__name__ not in _RECORDS)
            or isinstance(value, _shared_types())
            or (f"{cls.__module__}.".startswith(_CLOSED) and not _arrays._is_module(value))
        ):
            self._facts.append(_identity(value))
            # What a Triton kernel, a constexpr or a cache wraps.
            self._follow(space.get(name) for name in ("fn", "value", "__wrapped__"))
        elif _arrays._is_module(value) and "_c" in space:  # TorchScript holds its tensors itself
            self._follow(_arrays.leaves(value))
        elif cls.__module__.startswith("torch._dynamo"):
            self._follow([space.get("_modules")])
        else:
            slots = [
                name
                for base in cls.__mro__
                for name, member in vars(base).items()
                if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base)
            ]
            self._follow([cls, space] if cls.__dictoffset__ else [cls])
            if slots:
                self._hold(Attributes(value, slots))
            elif not space and not is_container:
                self._facts.append(_identity(value))


def _identity(value: Any) -> Hashable:
    """A key for an opaque object, such as a dtype or a path."""
    try:
        hash(value)
    except TypeError:
        return repr(value)
    return (value,)


def is_uninitialized(array: Any) -> bool:
    """A parameter of a lazy module, which has no shape before the first call."""
    return type(array).__name__.startswith("Uninitialized")
