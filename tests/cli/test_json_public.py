"""Traces that PyTorch wrote on other people's GPUs, beside figures counted without truekern."""

import re

import pytest
from databases import FIGURES, PUBLIC, needs_public
from trace_events import figures

pytestmark = needs_public

NAMES = [
    "hta_event_sync_multistream",
    "hta_nccl_a100",
    "hta_ns_resolution",
    "hta_simple_add_alexnet_sync",
    "kineto2021_resnet50_workers0",
    "kineto2021_resnet50_workers4",
    "tracelens_h100_bert_small",
    "tracelens_h100_qwen05b",
    "tracelens_mi300_resnet_ddp",
    "tracelens_vllm_graph_decode",
]


def expected(name):
    lines = re.findall(rf"^{name}((?: +\d+){{6}})$", (PUBLIC / "EXPECTED.txt").read_text(), re.M)
    assert lines
    return [[int(word) for word in line.split()] for line in lines]


def found(summary):
    return [[device[key] for key in FIGURES] for device in summary["devices"]]


@pytest.mark.parametrize("name", NAMES)
def test_figures_are_exact_and_survive_the_export(cpu, tmp_path, name):
    summary = cpu.json(f"report {PUBLIC / name}.json.gz --perfetto {tmp_path}/out.json")
    assert (found(summary), summary["lost_events"]) == (expected(name), 0)
    assert figures(cpu.json(f"report {tmp_path}/out.json")) == figures(summary)


def test_a_folder_of_ranks(cpu):
    summary = cpu.json(f"report {PUBLIC}/param_dlrm_8rank")
    assert found(summary) == expected(r"param_dlrm_8rank/rank\d")
    assert [device["rank"] for device in summary["devices"]] == list(range(8))


def test_a_run_without_a_gpu(cpu):
    summary = cpu.json(f"report {PUBLIC}/hta_cpu_only.json.gz")
    assert summary["devices"] == [] and summary["operators"]
