import pytest

KERNEL = "bench examples/saxpy.cu --grid 1 --block 1"


@pytest.mark.parametrize(
    "line, cause",
    [
        ("frobnicate", "unknown command 'frobnicate'"),
        ("bench", "needs an operator"),
        ("bench m=1", "needs an operator"),
        ("bench gem m=1", "unknown operator 'gem'"),
        ("bench gemm m=1 n=1 k=1 q=1", "no key 'q'"),
        ("bench gemm m=1 n=1", "needs k="),
        ("bench gemm m=1 m=2 n=1 k=1", "given twice"),
        ("bench gemm m n=1 k=1", "key=value"),
        ("bench add n=0", "at least 1"),
        ("bench add n=-4", "at least 1"),
        ("bench add n=1.5", "not a whole number"),
        ("bench add n=", "missing"),
        ("bench add n=1,000", "comma"),
        ("bench add n=0x10", "not a number"),
        ("bench add n=99999999999999999999", "overflows"),
        ("bench add n=4e18", "overflows"),
        ("bench gemm m=3G n=1 k=1", "at most 2147483647"),
        ("bench bmm batch=2G m=2G n=2G k=2G", "overflows"),
        ("bench add n=8..4", "ends below"),
        ("bench add n=1..8*1", "never reaches"),
        ("bench add n=1..1G", "at most 100000 cases"),
        ("bench gemm m=1..100 n=1..100 k=1..100", "at most 100000 cases"),
        ("bench add n=1 dtype=tf32", "unknown dtype 'tf32'"),
        ("bench spin us=nan", "not a number"),
        ("bench spin us=0", "at least"),
        ("bench conv2d n=1 c=1 h=2 k=1 r=3", "larger than the padded image"),
        ("bench conv2d n=1 c=3 h=4 k=2 r=1 groups=2", "must divide"),
        ("bench add n=1 --mode fast", "unknown mode 'fast'"),
        ("bench add n=1 --mode", "needs a value"),
        ("bench add n=1 --fast", "does not understand '--fast'"),
        ("bench add n=1 --device gpu0", "unknown device"),
        ("bench add n=1 --samples 0", "at least 1"),
        ("bench add n=1 --precision 1", "percent sign"),
        ("bench add n=1 --budget -1s", "between"),
        ("bench add n=1 --mode continuous --l2 cold", "cannot leave out a flush"),
        ("bench add n=1 --loop 5", "set the samples"),
        ("bench add n=1 --grid 5", "built in"),
        ("bench add n=1 --json /absent/out.json", "cannot write"),
        ("bench add n=1 --json - --csv -", "cannot both"),
        ("bench add n=1 --device cpu --mode graph", "needs a GPU"),
        ("bench add n=1 --device cpu dtype=fp16", "needs a GPU"),
        ("bench add n=1Ti --device cpu", "the buffers need"),
        ("bench copy bytes=1 dir=h2d --device cpu", "needs a GPU"),
        ("bench absent.cu --grid 1 --block 1", "cannot read absent.cu"),
        ("bench examples/saxpy.cu", "needs --grid and --block"),
        (f"{KERNEL} --grid 0", "must be from 1"),
        (f"{KERNEL} --grid n/2", "n has no value"),
        (f"{KERNEL} --arg f32[0]", "at least 1"),
        (f"{KERNEL} --arg i8=200", "does not fit"),
        (f"{KERNEL} --device cpu", "cannot run on the CPU"),
        ("bench 'a\nb\x1b[2J'", "unknown operator 'a b [2J'"),
        ("env extra", "does not understand 'extra'"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_even_with_no_driver(cpu, line, cause):
    assert cause in cpu.refusal(line)


@pytest.mark.parametrize("line", ["bench spin us=1", "bench -q add n=1,2", "selftest", KERNEL])
def test_no_driver_is_status_3(cpu, line):
    assert "no CUDA driver" in cpu.refusal(line, 3)


def test_a_missing_library_is_status_3(cpu, fake):
    without = cpu.but(TRUEKERN_OPENBLAS="/absent.so")
    assert "absent.so" in without.refusal("bench gemm m=1 n=1 k=1 --device cpu", 3)
    assert "libnvrtc" in fake.but(TRUEKERN_NVRTC="none").refusal(f"{KERNEL}", 3)
    assert "too old" in cpu.but(TRUEKERN_DRIVER="libm.so.6").refusal("bench spin us=1", 3)


def test_a_refused_command_leaves_an_old_file_alone(cpu, tmp_path):
    cpu.run(f"env --json {tmp_path}/out.json")
    old = (tmp_path / "out.json").read_text()
    cpu.refusal(f"bench spin us=1 --json {tmp_path}/out.json", 3)
    assert (tmp_path / "out.json").read_text() == old


def test_a_full_disk_is_an_error_and_the_table_still_prints(fake):
    done = fake.run("bench spin us=10 --json /dev/full", 2)
    assert "No space left" in done.stderr
    assert "10.00 µs" in done.stdout
