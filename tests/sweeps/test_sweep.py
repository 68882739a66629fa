import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction as F
from functools import partial

import pandas as pd
import psutil
import pytest
from oracles import (
    GAMES,
    compute_aacg_payoffs,
    draw_aacg_parameters,
    enumerate_with_gambit,
    load_example,
    start_command,
    wait_for_exit,
)
lazy from distributed import Client, LocalCluster

import gambit_bridge as gb

GRID = {"r_max": "0:1:21", "attacker.ongoing_cost": [0, 0.5, 0.6]}


def create_game_and_log(log_path, settings, delay=0.0, stop_at=None):
    """Return the game for `settings`, and append the process id and r_max to `log_path`."""
    if settings["r_max"] == stop_at:
        raise KeyboardInterrupt
    time.sleep(delay)
    with open(log_path, "a") as file:
        print(os.getpid(), settings["r_max"], file=file)
    return load_example("madry").replace(settings)


def test_sweep_has_a_row_per_equilibrium_and_point():
    frame = gb.sweep(load_example("three_equilibria"), GRID)
    base = draw_aacg_parameters(0) | {
        "accuracy": [F("0.95"), F("0.7")],
        "robustness": [[F("0.55")], [F("0.45")]],
        "samples": 1,
    }
    base["defender"] = {
        "reward": 1,
        "penalty": 0,
        "adversarial_penalty": None,
        "initial_cost": 0,
        "ongoing_cost": [F("0.2"), 0],
    }
    assert frame["point"].unique().tolist() == list(range(63))
    for (r_max, cost), rows in frame.groupby(list(GRID)):
        attacker = {
            "reward": 1,
            "penalty": 0,
            "initial_cost": 0,
            "launch_cost": 0,
            "ongoing_cost": F(str(cost)),
        }
        payoffs = compute_aacg_payoffs(base | {"r_max": F(str(r_max)), "attacker": attacker})
        expected = sorted(
            float(payoffs[0].dot(y).dot(x)) for x, y in enumerate_with_gambit(payoffs)
        )
        assert rows["defender_utility"].tolist() == expected


def test_failures_and_timeouts_become_rows():
    frame = gb.sweep(load_example("madry"), {"r_max": [0.1, 7, 0.2]})
    assert frame["status"].tolist() == ["ok", "failed", "ok"]
    assert "r_max" in frame["message"][1]
    frame = gb.sweep(
        load_example("phishing"), {"attacker.penalty": [1]}, method="enummixed", timeout=0.2
    )
    assert frame["status"].tolist() == ["timeout"]
    with pytest.raises(gb.InputError, match=r"did you mean 'attacker\.penalty'"):
        gb.sweep(load_example("madry"), {"attacker.penlty": [1]})


def test_row_order_does_not_depend_on_the_workers(tmp_path):
    create_game, grid = (
        partial(create_game_and_log, tmp_path / "calls", delay=0.02),
        {"r_max": "0.01:1:60"},
    )
    serial = gb.sweep(load_example("madry"), grid, jobs=1)
    pd.testing.assert_frame_equal(gb.sweep(create_game, grid, jobs=3), serial)
    assert len({line.split()[0] for line in (tmp_path / "calls").read_text().splitlines()}) > 2
    with ThreadPoolExecutor(7) as threads:
        stored = gb.sweep(create_game, grid, threads, output=tmp_path / "rows.csv")
    pd.testing.assert_frame_equal(stored.drop(columns="message"), serial.drop(columns="message"))


def test_parallel_sweep_matches_serial_on_a_three_axis_grid():
    grid = {
        "attacker.penalty": [0, 1, 2],
        "r_max": "0.1:1:4",
        "attacker.ongoing_cost": [k / 50 for k in range(47)],
    }
    with ThreadPoolExecutor(2) as threads:
        parallel = gb.sweep(load_example("madry"), grid, threads, jobs=2)
    pd.testing.assert_frame_equal(parallel, gb.sweep(load_example("madry"), grid, jobs=1))


def test_interrupted_sweep_resumes_without_solving_again(tmp_path):
    grid, path, log_path = {"r_max": "0:1:41"}, tmp_path / "rows.csv", tmp_path / "calls"
    with pytest.raises(KeyboardInterrupt):
        gb.sweep(
            partial(create_game_and_log, log_path, delay=0.03, stop_at=F(3, 4)),
            grid,
            jobs=1,
            output=path,
        )
    saved = pd.read_csv(path)["point"].nunique()
    assert 0 < saved < 41
    with pytest.raises(gb.InputError, match="unfinished sweep"):
        gb.sweep(load_example("shafahi"), grid, output=path)
    log_path.unlink()
    with path.open("a") as file:
        file.write("30,0.75,o")  # a truncated row
    gb.sweep(partial(create_game_and_log, log_path), grid, jobs=1, output=path)
    assert len(log_path.read_text().splitlines()) == 1 + 41 - saved  # one call finds the columns
    gb.sweep(load_example("madry"), grid, output=tmp_path / "whole.csv")
    assert path.read_text() == (tmp_path / "whole.csv").read_text()
    assert not list(tmp_path.glob("*.resume"))


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's signals")
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_stopped_command_leaves_no_worker_and_resumes(cli, tmp_path, stop_signal):
    path = tmp_path / "rows.csv"
    arguments = [
        "sweep",
        GAMES / "shafahi.toml",
        "--vary",
        "r_max=0.01:1:8000",
        "-j",
        "2",
        "-o",
        path,
    ]
    with start_command(*arguments) as process:
        while len(workers := psutil.Process(process.pid).children()) < 2:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop_signal)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert all(map(wait_for_exit, workers))
    assert 0 < len(pd.read_csv(path)) < 8000
    cli(*arguments)
    assert pd.read_csv(path)["point"].tolist() == list(range(8000))


def test_data_settings_can_be_swept(cli):
    rows = cli.json("sweep", GAMES / "phishing.toml", "--vary", "data.direction=higher,lower")[
        "rows"
    ]
    assert rows[0]["cost"] < rows[-1]["cost"]


def test_invalid_sweep_does_not_modify_the_output_file(cli, tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("label,score\n0,1\n1,2\n")
    for game, vary, message in [
        ("madry", "r_max=2,3", "r_max"),
        ("phishing", f"data.file={path}", "an input"),
    ]:
        assert (
            message
            in cli("sweep", GAMES / f"{game}.toml", "--vary", vary, "-o", path, status=2).stderr
        )
        assert path.read_text() == "label,score\n0,1\n1,2\n"


def test_resume_recomputes_rows_of_a_modified_file(tmp_path):
    grid, path = {"r_max": "0:1:21"}, tmp_path / "rows.csv"
    with pytest.raises(KeyboardInterrupt):
        gb.sweep(
            partial(create_game_and_log, tmp_path / "calls", delay=0.03, stop_at=1),
            grid,
            jobs=1,
            output=path,
        )
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    resumed = gb.sweep(load_example("madry"), grid, output=path)
    assert resumed["ccr"].tolist() == gb.sweep(load_example("madry"), grid)["ccr"].tolist()


def test_dask_survives_a_killed_worker(cli, tmp_path):
    log_path, grid = tmp_path / "calls", {"r_max": "0.01:1:150"}
    log_path.touch()

    def create_game(settings):
        time.sleep(0.02)
        if settings["r_max"] > 0.3 and not log_path.read_text():
            log_path.write_text("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        return game.replace(settings)

    game, options = load_example("madry"), {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        frame = gb.sweep(create_game, grid, client.get_executor(pure=False))
        arguments = "sweep", GAMES / "madry.toml", "--vary", "r_max=0:1:30", "--format", "csv"
        assert (
            cli(*arguments, "--scheduler", cluster.scheduler_address).stdout
            == cli(*arguments).stdout
        )
    assert log_path.read_text() == "killed"
    pd.testing.assert_frame_equal(frame, gb.sweep(game, grid))
