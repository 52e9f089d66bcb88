"""Holds what we use of the build's headers against another release's."""

import re
from collections import Counter

from releases.headers import ROOT, owner

# Names that a release may lack, and the first that has them.
LATER = {
    # A record of a kind that the release does not know never comes.
    r"CUPTI_ACTIVITY_OVERHEAD_(RUNTIME_TRIGGERED_MODULE|LAZY_FUNCTION)_LOADING": (12, 3),
    r"CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST": (12, 6),
    r"CUPTI_ACTIVITY_OVERHEAD_UVM_ACTIVITY_INIT": (12, 8),
    r"CUPTI_ACTIVITY_KIND_DEVICE_GRAPH_TRACE|CUpti_ActivityDeviceGraphTrace": (12, 8),
    # Only the functions of green contexts take these.
    r"CUdevResource|CU_DEV_RESOURCE_TYPE_SM|CU_GREEN_CTX_DEFAULT_STREAM": (12, 4),
}
# Bounds, which grow.
BOUNDS = r"\w+_(COUNT|SIZE|MAX|FORCE_INT)$"
# Numbers that we use without their names: in nvprof's files, and as our kinds of copy and memory.
NUMBERED = r"CUPTI_(DRIVER|RUNTIME)_TRACE_CBID_|CUPTI_ACTIVITY_(MEMCPY|MEMORY)_KIND_"
# The parameters that src/recorder reads by their places.
PLACED = (
    r"cu(EventRecord|EventSynchronize|StreamWaitEvent|StreamSynchronize|Launch\w*Kernel)\w*_params"
)
# CUPTI makes these, and we read some of their members.
ONLY_READ = r"CUpti_(?!\w+Config)|\w+_params"


def source(file, pattern):
    return re.search(pattern, (ROOT / "src" / file).read_text(), re.S)[1]


def optional_functions():
    lists = source("device/driver.h", r"define TKN_DRIVER_OPTIONAL_FUNCTIONS(.*?)/\*")
    lists += source("recorder/cupti.h", r"define TKN_CUPTI_LATER_FUNCTIONS(.*?)/\*")
    lists += source("device/nvml.c", r"define OPTIONAL_FUNCTIONS(.*?)/\*")
    return set(re.findall(r"X\((\w+)\)", lists))


class Comparison:
    def __init__(self, used, ours, theirs, libraries, release):
        self.used, self.ours, self.theirs = used, ours, theirs
        self.libraries, self.release = libraries, release
        self.counts, self.problems, self.lacking = Counter(), [], []
        self.functions()
        self.constants()
        self.macros()
        self.records()
        self.limits()

    def among(self, names):
        return sorted(name for name in names if owner(name) in self.libraries)

    def compare(self, sort, name, ours, theirs):
        self.counts[sort] += 1
        later = (
            re.fullmatch(names, name) and self.release < first for names, first in LATER.items()
        )
        if theirs is None and any(later):
            self.lacking.append(name)
        elif theirs != ours:
            self.problems.append(f"{name} is {'missing' if theirs is None else theirs}, not {ours}")

    def functions(self):
        optional = optional_functions()
        for name in self.among(self.used.functions):
            theirs = self.theirs.functions.get(name)
            # CUDA 13's driver keeps the older versions of a function, and its header hides them.
            hidden = self.release >= (13, 0) and name not in self.ours.functions
            if not theirs and name in optional:
                self.lacking.append(name)
            elif theirs or not (
                hidden and f"CUPTI_DRIVER_TRACE_CBID_{name}" in self.theirs.constants
            ):
                self.compare("functions", name, self.used.functions[name], theirs)

    def constants(self):
        ours, theirs = self.ours.constants, self.theirs.constants
        numbered = {name for name in ours.keys() & theirs.keys() if re.match(NUMBERED, name)}
        for name in self.among(self.used.names & ours.keys() | numbered):
            if not re.match(BOUNDS, name) or re.match("CU_|CUDNN_ATTR", name):
                self.compare("constants", name, ours[name], theirs.get(name))

    def macros(self):
        def value(macros, name):
            """NVML's throttle reasons became event reasons, and kept their bits."""
            text = macros.get(name) or macros.get(name.replace("Event", "Throttle"))
            if text in macros:
                return value(macros, text)
            number = re.fullmatch(r"\(*(?:\w+_t\))?(-?(?:0x[\dA-F]+|\d+))[UL]*\)*", text or "")
            return int(number[1], 0) % 2**32 if number else text

        for name in self.among(self.used.words & self.ours.macros.keys()):
            if not re.match(f"cu[a-zA-Z]|CUPTIAPI|{BOUNDS}", name) or "BUFFER_SIZE" in name:
                ours, theirs = (value(side.macros, name) for side in (self.ours, self.theirs))
                self.compare("constants", name, ours, theirs)

    def written_as(self, name):
        """CUPTI writes the latest version of a record that it has."""
        if not name.startswith("CUpti_Activity"):
            return name
        family = re.compile(name.rstrip("0123456789") + r"(\d*)")
        versions = filter(None, map(family.fullmatch, self.theirs.records))
        return max(versions, key=lambda match: int(match[1] or 0), default=[name])[0]

    def records(self):
        shared = self.ours.records.keys() & self.theirs.records.keys()
        placed = {name for name in shared if re.fullmatch(PLACED, name)}
        for name in self.among(self.used.names & self.ours.records.keys() | placed):
            size, members = self.ours.records[name]
            written = self.written_as(name)
            their_size, their_members = self.theirs.records.get(written, (None, {}))
            only_read = re.match(ONLY_READ, name)
            if not only_read or not their_size:
                self.compare("struct sizes", name, size, their_size)
            for path, (layout, place) in members.items() if their_size else ():
                by_place = (name in placed or not only_read) and path in their_members
                if place in self.used.members or (
                    by_place and not re.search("^_|\\._|eserved", path)
                ):
                    theirs = their_members.get(path, [None])[0]
                    self.compare("members", f"{written}.{path}", layout, theirs)

    def limits(self):
        links = int(source("device/nvml.c", r"MOST_NVLINKS = (\d+)"))
        if int(self.theirs.macros["NVML_NVLINK_MAX_LINKS"]) > links:
            self.problems.append("a card can have more links than MOST_NVLINKS")
        most = int(source("recorder/cupti.c", r"MOST_CALLS = (\d+)"))
        for api in "DRIVER", "RUNTIME":
            if self.theirs.constants[f"CUPTI_{api}_TRACE_CBID_SIZE"] > most:
                self.problems.append(f"the {api.lower()} has more calls than MOST_CALLS")
        version = int(self.theirs.macros["CUPTI_API_VERSION"])
        for file, name, first in [
            ("recorder/cupti.c", "OLDEST_API", (12, 0)),
            ("recorder/detach.c", "OLDEST_SAFE_API", (12, 6)),
        ]:
            if (version >= int(source(file, rf"{name} = (\d+)"))) != (self.release >= first):
                self.problems.append(f"CUPTI's version is {version}, which {name} misjudges")
