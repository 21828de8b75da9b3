"""Several processes on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from surround.engine.checkpoint import load_checkpoint
from tests.small import steps_in

TOOLS = Path(__file__).resolve().parents[2] / "tools"
ENDLESS = "--cfg-options", "train_cfg.max_iters=10000"


def loopback():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    own = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, PORT=port, GLOO_SOCKET_IFNAME="lo")
    return os.environ | own | dict(PYTHON=sys.executable, CUDA_VISIBLE_DEVICES="")


def start(script, *arguments):
    return subprocess.Popen(["bash", TOOLS / script, *map(str, arguments)], env=loopback())


def run(script, *arguments):
    assert start(script, *arguments).wait(240) == 0


def test_three_processes_train_and_keep_their_own_histories(config, tmp_path):
    own = "--work-dir", tmp_path, "--cfg-options", "train_cfg.val_interval=9"
    run("dist_train.sh", config, 3, *own)
    first, second, _ = load_checkpoint(tmp_path / "last.ckpt")[1]["carries"]
    assert not torch.equal(first["0.features"], second["0.features"])
    assert json.loads((tmp_path / "metrics.json").read_text())["occupancy_frames"] == 6


def test_one_process_failing_ends_the_job(config, tmp_path):
    job = start("dist_train.sh", config, 2, "--work-dir", tmp_path, *ENDLESS)
    wait_for_steps(tmp_path, job)
    ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    os.kill(int(ranks[1]), signal.SIGKILL)
    assert job.wait(60) != 0 and not Path(f"/proc/{ranks[0]}").exists()


def test_slurm_tasks_train_and_sigterm_to_one_saves_them_all(config, tmp_path):
    job = loopback() | dict(SLURM_NTASKS="2", SLURM_NTASKS_PER_NODE="2", SLURM_NODEID="0")
    command = sys.executable, TOOLS / "train.py", config, "--work-dir", tmp_path, *ENDLESS
    tasks = [
        subprocess.Popen(
            [*command, "--launcher", "slurm"], env=job | dict(SLURM_PROCID=n, SLURM_LOCALID=n)
        )
        for n in "01"
    ]
    wait_for_steps(tmp_path, tasks[0])
    tasks[1].terminate()
    assert [task.wait(60) for task in tasks] == [143, 143]
    state = load_checkpoint(tmp_path / "last.ckpt")[1]
    assert state["step"] == steps_in(tmp_path) and len(state["carries"]) == 2


def wait_for_steps(folder, process):
    while steps_in(folder) < 2:
        assert process.poll() is None
        time.sleep(0.05)


def test_scores_are_the_same_for_any_number_of_processes(
    cli, config, weights, tmp_path, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # the network's rounding depends on its threads
    with threadpool_limits(1):
        cli("test", config, weights, "--work-dir", tmp_path / "1")
    run("dist_test.sh", config, weights, 3, "--work-dir", tmp_path / "3")  # for only two scenes
    scores = [
        json.loads((tmp_path / n / "metrics.json").read_text()) | {"speed": None} for n in "13"
    ]
    assert scores[0] == scores[1] and scores[0]["occupancy_frames"] == 6 and "nd_score" in scores[0]
