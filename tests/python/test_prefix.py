"""`cmake --install` of the build folder, moved afterwards, and programs built against it."""

import re
import shlex
import sys

import pytest
from support.installs import NO_GPU, check_main_jobs, run
from support.programs import BUILD, DATA, ROOT

CONSUMER = DATA / "consumer"
PRINTED = {"timing": "pass\n", "tuning": "11\n"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def libdir(prefix):
    (found,) = prefix.glob("**/pkgconfig")
    return found.parent


def test_the_main_jobs(prefix, libdir, tmp_path):
    check_main_jobs(
        prefix / "bin/truekern", sys.executable, tmp_path, PYTHONPATH=str(libdir / "truekern")
    )


def test_a_cmake_project(prefix, tmp_path):
    run("cmake", "-S", CONSUMER, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert {name: run(tmp_path / name, **NO_GPU) for name in PRINTED} == PRINTED


@pytest.mark.parametrize(
    "compiler, standard, source, package",
    [("cc", "c99", "timing.c", "truekern"), ("c++", "c++11", "tuning.cpp", "truekern_tune")],
)
def test_pkg_config(libdir, tmp_path, compiler, standard, source, package):
    found = {"PKG_CONFIG_PATH": str(libdir / "pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", package, **found))
    strict = f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror"
    run(compiler, *strict, CONSUMER / source, *flags, "-o", tmp_path / "program")
    printed = run(tmp_path / "program", LD_LIBRARY_PATH=str(libdir), **NO_GPU)
    assert printed == PRINTED[source.split(".")[0]]


def test_nothing_points_at_the_checkout_or_the_current_folder(prefix, libdir):
    for path in [*libdir.glob("pkgconfig/*"), *libdir.glob("cmake/truekern/*")]:
        assert str(ROOT) not in path.read_text()
    for path in [prefix / "bin/truekern", *libdir.glob("lib*"), BUILD / "truekern"]:
        (run_path,) = re.findall(r"R\w*PATH.*\[(.*)\]", run("readelf", "-d", path))
        assert all(entry.startswith("$ORIGIN") for entry in run_path.split(":"))
