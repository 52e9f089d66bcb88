"""`truekern diff`, on simulated runs whose true steps are known, and on other people's traces."""

import json

import pytest
from support.databases import PUBLIC, needs_public
from support.programs import DATA, row, warned
from support.simulation import GEMM, NORM, REDUCE, SOFTMAX, Simulation, elementwise, model
from support.trace_events import span


def run(step, count=40, marked=False, **options):
    return Simulation(**options).loop(step, count, marked)


def product(sim, us=40, name=GEMM):
    sim.launch(name, us)


def synced_product(sim):
    product(sim)
    sim.sync()


def once(*kernels):
    """With no step to find."""
    sim = Simulation(jitter=0)
    for name, us in kernels:
        sim.launch(name, us)
    sim.sync()
    return sim


class Differ:
    def __init__(self, machine, folder):
        self.machine, self.folder = machine, folder

    def line(self, before, after, options=""):
        sides = {"before.json": before, "after.json": after}
        paths = [
            side.write(self.folder / name) if isinstance(side, Simulation) else side
            for name, side in sides.items()
        ]
        return f"diff {paths[0]} {paths[1]} {options}"

    def __call__(self, before, after, options=""):
        found = self.machine.json(self.line(before, after, options))
        for key in ["before_ns", "after_ns", "change_ns"] if found["basis"] else []:
            total = sum(part[key] for part in found["parts"])
            assert total == pytest.approx(found[key], abs=1e-3), "the parts add up"
        return found

    def text(self, before, after, options="", columns=100):
        return self.machine.but(COLUMNS=columns).run(self.line(before, after, options)).stdout


@pytest.fixture
def diff(cpu, tmp_path):
    return Differ(cpu, tmp_path)


def statuses(found):
    return {activity["name"]: activity["status"] for activity in found["activities"]}


@pytest.mark.parametrize("marked", [False, True])
def test_a_sync_per_call(diff, marked):
    slow, fast = run(synced_product, 300), run(product, 500, marked, seed=1)
    found = diff(slow, fast)
    assert found["summary"] == "same kernels, same device time; the difference is one sync per call"
    assert (found["verdict"], found["basis"], found["unit"]) == ("faster", "steps", "step")
    assert found["speedup"] == pytest.approx(slow.step_us / fast.step_us, rel=0.01)
    syncs = row(found, "parts", "syncs")
    assert syncs["before_calls"] == pytest.approx(1, abs=0.01) and syncs["after_calls"] < 0.01
    assert (found["finding"]["rule"], found["finding"]["side"]) == ("sync-in-loop", "before")

    back = diff(fast, slow)
    assert (back["verdict"], back["summary"]) == ("slower", found["summary"])
    assert back["change_ns"] == pytest.approx(-found["change_ns"])
    assert back["finding"]["side"] == "after"


def test_a_sync_per_step_is_not_one_per_call(diff):
    def reads(sim):
        model(sim, 30)
        sim.item()
        sim.host(200)

    found = diff(run(lambda sim: model(sim, 30)), run(reads))
    assert found["summary"].endswith("the difference is one sync per step")


def test_another_run_of_the_same_program(diff):
    found = diff(run(model, 20), run(model, 60, seed=1))
    assert (found["verdict"], found["finding"], found["warnings"]) == ("same", None, [])
    assert set(statuses(found).values()) == {"same"} and not found["work_in_doubt"]


def test_a_small_change_may_be_noise(diff):
    found = diff(run(model), run(lambda sim: model(sim, 208)))
    assert found["verdict"] == "unknown" and warned(found, "from noise")
    assert 0.95 < found["speedup"] < 0.98
    assert diff(run(model), run(lambda sim: model(sim, 216)))["verdict"] == "slower"


def test_kernels_new_gone_and_changed(diff):
    add, mul, both = map(elementwise, ["Add", "Mul", "AddMul"])

    def step(*kernels):
        return lambda sim: [sim.launch(name, us) for name, us in kernels]

    before = run(step((GEMM, 400), (add, 100), (mul, 100), (NORM, 80), (REDUCE, 50)))
    after = run(step((GEMM, 400), (both, 110), (NORM, 40), (REDUCE, 50), (REDUCE, 50)))
    found = diff(before, after)
    assert statuses(found) == {
        GEMM: "same",
        add: "gone",
        mul: "gone",
        both: "new",
        NORM: "changed",
        REDUCE: "changed",
    }
    assert found["activities"][0]["name"] == both, "the largest change comes first"
    assert row(found, "activities", NORM)["change_ns"] == pytest.approx(-40e3, rel=0.05)
    assert found["device_time"]["change_ns"] == pytest.approx(-80e3, rel=0.1)
    assert found["summary"] == (
        "1 kernel new and 2 gone, 11% less device time; the difference is kernels"
    )


def test_names_match_mangled_or_not(diff):
    mangled = run(lambda sim: product(sim, name="_Z5scaleILi4EEvPfi"))
    plain = run(lambda sim: product(sim, name="scale<(int)4>"))
    (only,) = diff(mangled, plain)["activities"]
    assert (only["before_name"], only["status"]) == ("void scale<4>(float*, int)", "same")


def test_a_graph_takes_the_launches(diff):
    kernels = [(name, 3) for name in (GEMM, SOFTMAX, NORM) * 10] + [(REDUCE, 3)]
    eager = run(lambda sim: [sim.launch(name, us) for name, us in kernels])
    found = diff(eager, run(lambda sim: sim.graph(kernels)))
    assert (
        "same device time; the difference is launches (from 31 to 1 per step)" in found["summary"]
    )


def test_overlap_is_not_less_device_time(diff):
    def on(first, second):
        return lambda sim: [sim.launch(GEMM, 300, first, 32), sim.launch(NORM, 300, second, 32)]

    found = diff(run(on(20, 20), marked=True), run(on(20, 21), marked=True))
    assert found["summary"].endswith(
        "same device time; the difference is kernels that overlap more"
    )


def test_a_step_that_holds_several_of_the_other(diff):
    def four(sim):
        for _ in range(4):
            model(sim, 100)

    found = diff(run(lambda sim: model(sim, 100), 60), run(four, 10, marked=True))
    assert (found["basis"], found["verdict"]) == ("kernel-counts", "same")
    assert found["before_ns"] == pytest.approx(found["after"]["step_ns"], rel=0.01)
    assert warned(found, "a step after does the work of 4 steps before")


def test_a_kernel_that_became_longer_still_counts_the_work(diff):
    def token(sim, attention_us):
        for name, us in ((GEMM, 120), (SOFTMAX, attention_us), (NORM, 100)):
            sim.launch(name, us)

    def request(sim):
        sim.launch(REDUCE, 5)
        for _ in range(16):
            token(sim, 170)

    found = diff(run(lambda sim: token(sim, 100), 160), run(request, 10))
    assert found["basis"] == "kernel-counts"
    assert found["speedup"] == pytest.approx(320 / 390, rel=0.03)


def test_marked_steps_are_believed(diff):
    found = diff(run(product, marked=True), run(lambda s: [product(s), product(s)], marked=True))
    assert found["basis"] == "steps" and found["speedup"] == pytest.approx(0.5, rel=0.02)
    assert warned(found, "2 times as often in a step after")


def test_fewer_calls_of_one_kernel_are_not_less_work(diff):
    def step(passes):
        return lambda sim: [product(sim, 100), *(sim.launch(SOFTMAX, 60) for _ in range(passes))]

    slow, fast = run(step(8)), run(step(1))
    found = diff(slow, fast)
    assert found["speedup"] == pytest.approx(slow.step_us / fast.step_us, rel=0.02)


def test_steps_with_nothing_in_common_are_doubted(diff):
    sides = run(product), run(lambda sim: product(sim, 20, NORM))
    found = diff(*sides)
    assert found["work_in_doubt"] and "per step, but the steps may not" in diff.text(*sides)
    assert found["summary"].startswith("no kernel in common") and warned(found, "mark the steps")


def test_many_calls_of_one_kernel_against_a_few_of_another_give_no_ratio(diff):
    found = diff(run(product, 1000), run(lambda sim: product(sim, 100, NORM), 10))
    assert (found["verdict"], found["speedup"]) == ("unknown", None)
    assert "a loop of one kernel shows no step" in found["summary"]


def test_equal_windows_hold_unequal_work(diff):
    """The faster program has more kernel time in its window, which is no slowdown."""
    slow, fast = run(synced_product, 400), run(product, 510)
    assert slow.now == pytest.approx(fast.now, rel=0.1)
    found = diff(slow, fast, "--whole")
    assert (found["basis"], found["unit"], found["verdict"]) == ("kernel-counts", "span", "faster")
    assert found["speedup"] == pytest.approx(slow.step_us / fast.step_us, rel=0.02)


def test_one_side_with_no_step(diff):
    kernels = [(GEMM, 300), (NORM, 200)]
    found = diff(once(*kernels), run(lambda sim: [sim.launch(*kernel) for kernel in kernels]))
    assert (found["basis"], found["unit"], found["verdict"]) == ("kernel-counts", "step", "same")
    assert warned(found, "no step was found before")


def test_whole_runs_of_the_same_kernels(diff):
    found = diff(once((GEMM, 900), (NORM, 100)), once((GEMM, 400), (NORM, 100)))
    assert found["basis"] == "spans" and found["speedup"] == pytest.approx(2, rel=0.01)


def test_unrelated_runs_get_no_figure(diff):
    sides = once((GEMM, 900), (NORM, 5)), once((SOFTMAX, 400), (NORM, 5))
    found = diff(*sides)
    assert (found["verdict"], found["speedup"], found["change_ns"]) == ("unknown", None, None)
    assert {entry["change_ns"] for entry in found["parts"] + found["activities"]} == {None}
    assert "×" not in diff.text(*sides)


def test_no_gpu_work(diff):
    idle = Simulation()
    idle.call("cudaMalloc", 50)
    found = diff(run(product), idle)
    assert (found["summary"], found["after_ns"]) == (
        "there is no GPU work in the second trace",
        None,
    )
    assert "no GPU work in either" in diff.text(idle, idle)


def test_the_profilers_time_is_left_out(diff):
    def flushed(sim):
        synced_product(sim)
        sim.add(span("overhead", "Buffer Flush", sim.now, 300, pid=-1, tid=0))
        sim.now += 300

    found = diff(run(synced_product, jitter=0), run(flushed, jitter=0))
    assert found["verdict"] == "same"
    assert row(found, "set_apart", "profiler")["after_ns"] == pytest.approx(300e3, rel=0.01)


def test_a_few_slow_steps_are_told(diff):
    def stalls(sim):
        sim.host(8000 * (len(sim.steps) in (20, 30)))
        synced_product(sim)

    found = diff(run(synced_product), run(stalls, marked=True), "--server no")
    assert found["verdict"] == "slower" and warned(found, "a few slow steps")


def test_other_gpus_and_tools_are_told(diff, tmp_path):
    other = run(product).write(tmp_path / "other.json")
    other.write_text(other.read_text().replace("Paper GPU", "Other GPU"))
    assert warned(diff(run(product), other), "the GPUs differ")
    assert warned(diff(run(synced_product), DATA / "recordings/pytorch-1.tkn"), "different tools")


def test_folders_compare_a_rank_with_itself(diff, tmp_path):
    """`explain` alone would pick the rank that syncs, which is another one on each side."""
    folders = tmp_path / "a", tmp_path / "b"
    for folder, syncer in zip(folders, (1, 0), strict=True):
        folder.mkdir()
        for rank in (0, 1):
            step = synced_product if rank == syncer else product
            run(step, rank=rank, device=rank).write(folder / f"{rank}.json")
    found = diff(*folders)
    assert (found["before"]["rank"], found["after"]["rank"], found["verdict"]) == (1, 1, "faster")
    assert diff(*folders, "--rank 0")["verdict"] == "slower"
    assert warned(diff(folders[0], run(product)), "2 GPUs did the work before and 1 after")
    assert "no GPU work on that rank" in diff.machine.refusal(diff.line(*folders, "--rank 5"))


@pytest.mark.parametrize("columns", [60, 100, 160])
def test_the_page_fits_and_names_stay_text(diff, columns):
    def step(prefix):
        return lambda sim: [sim.launch(f"{prefix}{i}\x1b[2J%s\n" * 30, 20) for i in range(12)]

    sides = run(step("old")), run(step("new"))
    page = diff.text(*sides, columns=columns)
    lines = [line for line in page.splitlines() if ".json" not in line]
    assert "\x1b" not in page and max(map(len, lines)) <= columns
    assert "(16 more;" in page and "more;" not in diff.text(*sides, "--top 0")


def test_bad_usage(diff, cpu, tmp_path):
    trace = run(product).write(tmp_path / "run.json")
    (tmp_path / "junk").write_text("no trace")
    assert "two traces" in cpu.refusal(f"diff {trace}")
    assert "two traces" in cpu.refusal(f"diff {trace} {trace} {trace}")
    assert "standard input" in cpu.refusal("diff - -")
    assert "missing" in cpu.refusal(f"diff {trace} {tmp_path}/missing")
    assert "junk" in cpu.refusal(f"diff {tmp_path}/junk {trace}")
    other = run(product).write(tmp_path / "other.json")
    assert "would overwrite" in cpu.refusal(f"diff {trace} {other} --json {other}")


def test_json_to_a_file_beside_the_page(diff, tmp_path):
    page = diff.text(run(synced_product), run(product), f"--json {tmp_path}/out.json")
    saved = json.loads((tmp_path / "out.json").read_text())
    assert saved["schema"] == 1 and f"{saved['speedup']:.2f}× faster" in page


@needs_public
def test_resnet_with_and_without_loader_workers(diff):
    found = diff(*(PUBLIC / f"kineto2021_resnet50_workers{n}.json.gz" for n in (0, 4)))
    assert 1.2 < found["speedup"] < 1.4
    assert "same device time; the difference is host time" in found["summary"]
    assert found["finding"]["rule"] == "host-gap" and "DataLoader" in found["finding"]["where"]
    # The kernel times a step that come with the traces.
    assert found["device_time"]["before_ns"] == pytest.approx(98589e3, rel=0.005)
    assert found["device_time"]["after_ns"] == pytest.approx(99145e3, rel=0.005)


@needs_public
@pytest.mark.parametrize("options", ["", "--whole", "--device 1"])
def test_a_smaller_sum_in_a_window_is_no_speed_up(diff, options):
    sides = [PUBLIC / f"nsys2026_2gpu_{side}.sqlite.gz" for side in ("before", "after")]
    found = diff(*sides, options)
    assert found["summary"].startswith("same kernels") and found["speedup"] < 1
    kernels = row(found, "parts", "kernels")
    assert abs(kernels["change_ns"]) < 0.02 * kernels["before_ns"]
