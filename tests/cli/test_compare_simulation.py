"""A short run of the simulation in benchmarks/gate.py. It is seeded, so its figures are fixed."""

import json

import pytest


def simulate(cpu, world, benchmarks, slowdown, suites):
    line = f"{world} {benchmarks} {slowdown} {suites} 1"
    return json.loads(cpu.run(line, program="tests/gate_simulation").stdout)


@pytest.mark.parametrize(
    ("world", "caught"), [("plain", 0.95), ("drift", 0.8), ("two-modes", 0.95)]
)
def test_the_gate_keeps_its_promises_where_its_peers_do_not(cpu, world, caught):
    found = simulate(cpu, world, 20, 0.05, 200)
    gate, threshold, mann_whitney = found["alarms"]
    assert gate <= found["either_way"] <= 0.01 and min(threshold, mann_whitney) > 0.5
    assert found["caught"][0] >= caught
    assert world != "plain" or found["same"] >= 0.9
    assert simulate(cpu, world, 500, 0, 8)["either_way"] == 0


@pytest.mark.parametrize("world", ["heavy-tails", "gross-modes", "gross-drift", "alternating"])
def test_gross_noise_is_not_taken_for_a_gross_change(cpu, world):
    assert simulate(cpu, world, 1, 0, 1000)["alarms"][0] <= 0.01
