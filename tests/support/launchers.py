"""Real launchers, on this machine's loopback only."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys

from support.programs import BUILD, DATA

TRUEKERN = shlex.quote(str(BUILD / "truekern"))

LOOPBACK = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TRUEKERN_PYTHON": sys.executable,
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def mpirun(count):
    return f"mpirun -np {count}"


def torchrun(count):
    place = f"--master-addr 127.0.0.1 --master-port {free_port()}"
    return (
        f"{shlex.quote(sys.executable)} -m torch.distributed.run {place} --nproc-per-node {count}"
    )


def srun(count, line):
    """Not Slurm: a shell that gives each task the variables that srun would."""
    step = f"SLURM_NTASKS={count} SLURM_STEP_NUM_TASKS={count}"
    tasks = [
        f"SLURM_PROCID={rank} SLURM_LOCALID={rank} {step} {line} & task{rank}=$!"
        for rank in range(count)
    ]
    waits = [f"wait $task{rank} || status=$?" for rank in range(count)]
    return shell("; ".join([*tasks, *waits, "exit ${status:-0}"]))


def shell(script):
    return f"sh -c {shlex.quote(script)}"


def on(machine, line, **more):
    """For the ranks, and not for their launcher."""
    return (
        shlex.join(["env", *(f"{k}={v}" for k, v in (machine.variables | more).items())])
        + f" {line}"
    )


def launch(line, folder, status=0, **variables):
    """`status` is None for any failure. A job that hangs is ended, and fails the test."""
    with subprocess.Popen(
        shlex.split(line),
        env=os.environ | LOOPBACK | {name: str(value) for name, value in variables.items()},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=240)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            raise
    assert process.returncode != 0 if status is None else process.returncode == status, out + err
    assert "Sanitizer" not in err and "runtime error" not in err, err
    return subprocess.CompletedProcess(line, process.returncode, out, err)


def run_scenes(launcher, count, scenes, folder):
    """For each scene of programs/ranks.py, what came of it on each rank."""
    launch(f"{launcher} {shlex.quote(str(DATA / 'programs/ranks.py'))} {scenes}", folder)
    ranks = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(count)]
    return {scene: [rank.get(scene) for rank in ranks] for scene in scenes.split()}
