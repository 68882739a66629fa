"""Sweeps across processes: start methods, signals, locks and closed executors."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from oracles import GAMES, load_example, wait_for_exit
lazy from distributed import Client, LocalCluster

import gambit_bridge as gb
from gambit_bridge.sweeps.executor import _choose_worker_count

GRID = {"r_max": "0.025:1:40"}
SCRIPT = """
import multiprocessing, os, signal, sys, time
import gambit_bridge as gb

signal.signal(signal.SIGINT, signal.default_int_handler)
multiprocessing.set_start_method(sys.argv[1])
game, parent = gb.load(sys.argv[2]), os.getpid()

def wait():
    if os.getpid() != parent:
        os.write(1, b"in a worker\\n")
    time.sleep(0.06 if os.getpid() == parent else float(sys.argv[3]))

try:
    table = gb.sweep(lambda s: wait() or game.replace(s), {"r_max": "0.025:1:40"}, jobs=2)
    print(*table["status"].unique())
except KeyboardInterrupt:
    sys.exit(130)
"""


def start_script(directory, method, delay):
    """Start a user script that has no `__main__` guard, and sleeps `delay` seconds in workers."""
    (directory / "script.py").write_text(SCRIPT)
    return subprocess.Popen(
        [sys.executable, directory / "script.py", method, GAMES / "madry.toml", str(delay)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


@pytest.mark.parametrize(
    "method", sorted({"fork", "forkserver", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_unguarded_script_with_a_lambda_works_under_every_start_method(tmp_path, method):
    stdout, stderr = start_script(tmp_path, method, 0).communicate(timeout=60)
    assert (set(stdout.splitlines()), stderr) == ({"in a worker", "ok"}, "")


@pytest.mark.skipif(sys.platform == "win32", reason="relies on process groups")
@pytest.mark.parametrize("stop_method", ["killed", "Ctrl-C", "Ctrl-C while workers start"])
def test_workers_exit_with_their_parent(tmp_path, stop_method):
    with start_script(tmp_path, "spawn", 600) as process:
        parent = psutil.Process(process.pid)
        if stop_method == "Ctrl-C while workers start":
            while len(parent.children()) < 3:
                assert process.poll() is None
                time.sleep(0.01)
            time.sleep(0.1)
        else:
            assert process.stdout.readline() == "in a worker\n"
        workers = parent.children()
        if stop_method == "killed":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)  # a terminal signals the process group
        stderr = process.communicate(timeout=30)[1]
    assert all(map(wait_for_exit, workers))
    assert stop_method == "killed" or (process.returncode, stderr) == (130, "")


def test_lambdas_reach_the_workers_of_a_plain_executor():
    game = load_example("madry")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        table = gb.sweep(lambda settings: game.replace(settings), GRID, executor)
    pd.testing.assert_frame_equal(table, gb.sweep(game, GRID))


def test_unpicklable_factory_runs_in_the_parent_process():
    game, lock = load_example("madry"), threading.Lock()

    def create_game(settings):
        with lock:
            time.sleep(0.05)
            return game.replace(settings)

    pd.testing.assert_frame_equal(gb.sweep(create_game, GRID, jobs=2), gb.sweep(game, GRID))


@pytest.mark.parametrize("name", ["rows.csv", "link.csv"])
def test_concurrent_sweep_to_the_same_file_is_rejected(cli, tmp_path, name):
    game, path = load_example("madry"), tmp_path / "rows.csv"
    (tmp_path / "link.csv").symlink_to(path)
    writing, rejected = threading.Event(), threading.Event()

    def create_game(settings):
        if settings["r_max"] == 1:
            writing.set()
            rejected.wait(10)
        return game.replace(settings)

    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(gb.sweep, create_game, GRID, jobs=1, output=path)
        assert writing.wait(10)
        arguments = "sweep", GAMES / "madry.toml", "--vary", f"r_max={GRID['r_max']}"
        assert "another sweep" in cli(*arguments, "-o", tmp_path / name, status=2).stderr
        rejected.set()
    assert first.result()["point"].tolist() == list(range(40))
    assert sorted(os.listdir(tmp_path)) == ["link.csv", "rows.csv"]


@pytest.mark.parametrize("closing", ["client", "cluster"])
def test_sweep_ends_and_can_resume_when_dask_closes(tmp_path, closing):
    game, path = load_example("madry"), tmp_path / "rows.csv"
    options = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }

    def create_game(settings):
        time.sleep(0.1)
        return game.replace(settings)

    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        Client(cluster.scheduler_address, timeout=1) as client,
    ):
        closer = threading.Timer(1, {"client": client, "cluster": cluster}[closing].close)
        closer.start()
        with pytest.raises(gb.SolverError, match="resumes"):
            gb.sweep(create_game, GRID, client.get_executor(pure=False), output=path)
        closer.join()
    assert gb.sweep(game, GRID, output=path)["status"].tolist() == ["ok"] * 40


@pytest.mark.parametrize(
    ("serial_seconds", "jobs", "expected"), [(0.5, 8, 1), (1, 2, 1), (1, 8, 8), (1.5, 2, 2)]
)
def test_pool_starts_only_if_it_saves_more_than_its_startup_time(serial_seconds, jobs, expected):
    assert _choose_worker_count(serial_seconds, 100, jobs) == expected
