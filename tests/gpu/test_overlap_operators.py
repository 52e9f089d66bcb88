"""`truekern overlap` on cuBLAS and cuDNN, which have no fake."""

from support.programs import row


def test_each_class_of_workload(gpu):
    cases = "'gemm m=4096 n=4096 k=4096 dtype=fp16' 'copy bytes=512Mi' 'spin us=100 threads=256'"
    found = gpu.json(f"overlap {cases} --placement streams")
    assert [one["bound"] for one in found["workloads"]] == ["compute", "memory", "latency"]


def test_two_copies_are_limited_by_memory(gpu):
    found = gpu.json("overlap 'add n=64Mi' 'add n=64Mi' --placement streams")
    assert row(found, "placements", "streams")["limit"] == "memory bandwidth"


def test_libraries_are_right_in_partitions_and_graphs(gpu):
    cases = "'conv2d n=16 c=64 h=56 k=64 r=3 pad=1 dtype=fp16 layout=nhwc' "
    cases += "'gemm m=2048 n=2048 k=2048 dtype=bf16' 'bmm batch=500 m=64 n=64 k=64'"
    for graph in ("", "--graph"):
        found = gpu.json(f"overlap {cases} --placement sms=40+48+16 --placement graph {graph}")
        assert [placement["check"] for placement in found["placements"]] == ["pass", "pass"]
        assert found["unavailable"] == []
