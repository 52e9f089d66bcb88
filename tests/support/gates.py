"""Runs `truekern compare` on suites whose results are scripted."""

import json
import shlex

from support.programs import DATA, PYTHON

SUITE = f"{PYTHON} -IS {shlex.quote(str(DATA / 'programs/suite.py'))}"
# It is never clear within 30 pairs.
NOISY = [1000, 1300, 800, 1150, 900, 1250, 700]


def rows(document):
    return {row["name"]: row for row in document["results"]}


def verdicts(document):
    return {
        name: row["verdict" if row["status"] == "compared" else "status"]
        for name, row in rows(document).items()
    }


def details(row):
    return "; ".join(gate["detail"] for gate in row["gates"])


def ours(cases, **environment):
    """A file of `truekern bench`. A case is its time, or its fields."""
    results = [
        {"name": name, "mode": "kernel", "timer": "cupti"}
        | (fields if isinstance(fields, dict) else {"median_ns": fields})
        for name, fields in cases.items()
    ]
    return {"schema": 1, "environment": environment, "results": results}


class Gate:
    def __init__(self, machine, folder):
        self.machine, self.folder = machine, folder

    def run(self, line, status=0, **options):
        return self.machine.run(f"compare {line}", status, **{"cwd": self.folder} | options)

    def json(self, line, status=0, **options):
        return json.loads(self.run(f"{line} --json -", status, **options).stdout)

    def refusal(self, line):
        done = self.run(f"-q {line}", 2)
        assert done.stdout == ""
        return done.stderr

    def write(self, name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (self.folder / name).write_text(text)

    def read(self, name):
        return (self.folder / name).read_text()

    def sides(self, base, new, words=""):
        """The options for two scripted commands."""
        (self.folder / "log").unlink(missing_ok=True)
        self.write("base.json", base)
        self.write("new.json", new)
        return " ".join(
            f"--{side} {shlex.quote(f'{SUITE} {side} {{out}} {words}')}" for side in ("base", "new")
        )

    def suites(self, base, new, options="", status=0, words=""):
        return self.json(f"{self.sides(base, new, words)} {options}", status)

    def commands(self, base, new, options="", status=0):
        return self.json(f"--base {shlex.quote(base)} --new {shlex.quote(new)} {options}", status)

    def files(self, base, new, options="", status=0):
        self.write("a.json", base)
        self.write("b.json", new)
        return self.json(f"a.json b.json {options}", status)

    def log(self):
        return [json.loads(line) for line in self.read("log").splitlines()]
