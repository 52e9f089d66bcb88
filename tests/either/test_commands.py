from pytest import approx
from support.programs import MODES

CONTRACT = {
    *("name", "params", "mode", "timer", "l2", "median_ns", "ci_low_ns", "ci_high_ns"),
    *("samples_ns", "span_ns", "submit_ns", "wall_ns", "kernels", "peak_bytes", "check"),
    "warnings",
}


def test_every_mode_gives_every_field_of_the_contract(gpu):
    document = gpu.json("bench add n=100003 --mode all")
    assert document["schema"] == 1
    assert document["environment"]["gpus"][0]["sms"] > 0
    assert [result["mode"] for result in document["results"]] == MODES
    for result in document["results"]:
        assert {field for field in CONTRACT if result[field] is None} == set()
        assert result["check"] == "pass"
        assert result["ci_low_ns"] <= result["median_ns"] <= result["ci_high_ns"]
        assert result["kernels"][0]["name"] == "tkn_add_fp32"


def test_every_mode_agrees_on_long_work(gpu):
    for flags in ("", "--l2 cold --no-cupti"):
        for result in gpu.bench(f"spin us=2000 --mode all {flags}"):
            assert result["median_ns"] == approx(2e6, rel=0.03)


def test_copies_go_each_way(gpu):
    results = gpu.bench("copy bytes=100001 dir=d2d,h2d,d2h host=pinned,pageable --no-ceilings")
    assert [result["check"] for result in results] == ["pass"] * 6
    assert [result["bytes"] for result in results] == [200002] * 2 + [100001] * 4
    assert {(k["kind"], k["bytes"]) for r in results for k in r["kernels"]} == {("copy", 100001)}


def test_selftest_passes(gpu):
    report = gpu.json("selftest")
    assert report["passed"] and report["cache"]["cold"]
    assert {(row["mode"], row["timer"]) for row in report["timers"]} == {
        ("kernel", "cupti"),
        ("kernel", "gated-events"),
        ("discrete", "host"),
        ("continuous", "host"),
        ("continuous-events", "events"),
        ("graph", "events"),
    }


def test_env_names_the_card(gpu):
    environment = gpu.json("env")["environment"]
    card = environment["gpus"][0]
    for field in ("name", "uuid", "bus_id", "sms", "l2_bytes", "memory_bytes", "max_sm_clock_mhz"):
        assert card[field]
    assert environment["libraries"]["cupti"]["path"]
    assert card["uuid"] in gpu.run("env").stdout


def test_what_the_card_cannot_do_is_refused(gpu):
    assert "the buffers need 12.00 TiB" in gpu.refusal("bench add n=1Ti")
    assert "there is no cuda:99" in gpu.refusal("bench spin us=1 --device cuda:99", 3)
    assert "libcudnn" in gpu.but(TRUEKERN_CUDNN="none").refusal("bench batchnorm n=2 c=2 h=2", 3)
