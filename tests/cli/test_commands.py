import csv
import io
import json
import random
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from oracles import GAMES, draw_scores, load_example

import gambit_bridge as gb
from gambit_bridge.cli.commands import main

MADRY, PHISHING = GAMES / "madry.toml", GAMES / "phishing.toml"


def test_json_output_has_documented_schema(cli):
    document = cli.json("solve", MADRY)
    expected_header = {
        "format_version": 1,
        "game": "aacg",
        "concept": "nash",
        "method": "enummixed",
        "exact": True,
        "complete": True,
    }
    assert document.items() >= expected_header.items()
    (equilibrium,) = document["equilibria"]
    assert equilibrium["defender"] == {
        "utility": 0.79,
        "strategy": [{"index": 1, "label": "pgd-trained", "probability": 1.0, "exact": "1"}],
    }
    assert (equilibrium["attacker"]["utility"], equilibrium["max_regret"]) == (0.1084, 0)


def test_infinite_thresholds_are_strict_json(cli):
    document = cli.json(
        "solve",
        GAMES / "proposition3.toml",
        "--set",
        "thresholds=[-inf,1,2,3,4,5,6,7,8,9,inf]",
        "--set",
        "defender.false_positive_cost=5",
    )
    entries = document["equilibria"][0]["defender"]["strategy"]
    assert (entries[-1]["threshold"], entries[-1]["label"]) == ("Infinity", "never alarm")


@pytest.mark.parametrize("kind", ["aacg", "roc"])
def test_init_writes_solvable_game_and_never_overwrites(cli, tmp_path, kind):
    cli("init", kind, "-o", tmp_path / "game.toml")
    assert cli("init", kind).stdout == (tmp_path / "game.toml").read_text()
    assert cli.json("solve", tmp_path / "game.toml")["complete"]
    assert "exists" in cli("init", kind, "-o", tmp_path / "game.toml", status=2).stderr


@pytest.mark.parametrize(
    ("game", "setting", "fragments"),
    [
        (MADRY, "r_max=1.5", ["r_max", "1.5"]),
        (MADRY, "r_max=nan", ["r_max", "NaN"]),
        (MADRY, "r_max=true", ["r_max", "True"]),
        (MADRY, "r_max=1e-999999999", ["r_max", "exponent"]),
        (MADRY, f"r_max=0.{'1' * 5000}", ["r_max", "digits"]),
        (MADRY, "accuracy=[0.9,95]", ["accuracy[1]", "95"]),
        (MADRY, "robustness=[[0.1],[0.2,0.3]]", ["robustness[1]", "has 2"]),
        (MADRY, "defender.ongoing_cost=-3", ["defender.ongoing_cost", "-3"]),
        (MADRY, "attacker.ongoing_cost=[1,2]", ["attacker.ongoing_cost", "has 2"]),
        (MADRY, "samples=2.5", ["samples", "2.5"]),
        (MADRY, "rmax=0.1", ["'rmax'", "did you mean 'r_max'"]),
        (MADRY, "defender.rewrad=1", ["'defender.rewrad'", "did you mean 'reward'"]),
        (MADRY, "r_max", ["KEY=VALUE"]),
        (PHISHING, "attacker.reward={low=5,high=1}", ["attacker.reward", "5", "1"]),
        (PHISHING, "attacker.penalty=inf", ["attacker.penalty", "Infinity"]),
        (PHISHING, "data.score=scoer", ["data.score", "did you mean 'score'"]),
        (PHISHING, "data.file=absent.csv", ["absent.csv"]),
    ],
)
def test_bad_parameters_exit_2_and_name_field_and_value(cli, game, setting, fragments):
    result = cli("solve", game, "--set", setting, status=2)
    assert not result.stdout
    assert all(fragment in result.stderr for fragment in fragments), result.stderr


def test_size_limits_are_checked_before_solving(cli, tmp_path):
    assert "10,000,000" in cli("sweep", MADRY, "--vary", "r_max=0:1:1e15", status=2).stderr
    with pytest.raises(gb.InputError, match="5,000,000 cells"):
        gb.export(gb.ROCGame.from_predictions(*draw_scores(100_000)), tmp_path / "game.nfg")


def test_output_never_overwrites_an_input(cli, tmp_path):
    shutil.copytree(GAMES, tmp_path, dirs_exist_ok=True)
    for target, message in [("phishing.toml", "not .toml"), ("phishing_scores.csv", "is an input")]:
        result = cli("solve", tmp_path / "phishing.toml", "-o", tmp_path / target, status=2)
        assert message in result.stderr
        assert (tmp_path / target).read_bytes() == (GAMES / target).read_bytes()


def test_labels_are_escaped_in_csv_and_text(cli):
    names = '["=cmd()", "[bold]\\u001b[31m@x"]'
    arguments = (
        "solve",
        GAMES / "theorem1.toml",
        "--set",
        f"models={names}",
        "--set",
        'attacks=["-1+2"]',
    )
    labels = [
        row["label"]
        for row in csv.DictReader(io.StringIO(cli(*arguments, "--format", "csv").stdout))
    ]
    assert labels == ["'=cmd()", "[bold]\\x1b[31m@x", "'-1+2", "no attack"]
    assert "[bold]\\x1b[31m@x" in cli(*arguments).stdout
    assert cli.json(*arguments)["equilibria"][0]["defender"]["strategy"][0]["label"] == "=cmd()"


def test_batch_solve_continues_after_a_failed_file(cli):
    results = cli.json("solve", MADRY, "absent.toml", PHISHING, status=2)["results"]
    assert [(r["status"], r.get("game")) for r in results] == [
        ("ok", "aacg"),
        ("failed", None),
        ("ok", "roc"),
    ]


@pytest.mark.parametrize(
    "command",
    [
        ["solve", MADRY],
        ["solve", PHISHING, "--concept", "stackelberg", "--margin", "0.001"],
        ["solve", GAMES / "three_equilibria.toml", "--set", 'models=["$\\\\frac{$", "_模型"]'],
        ["compare", PHISHING],
        ["compare", GAMES / "three_equilibria.toml"],
        ["regimes", GAMES / "shafahi.toml"],
        ["pairs", PHISHING, "--points", "12"],
        ["sweep", MADRY, "--vary", "r_max=0:1:5"],
        ["sweep", MADRY, "--vary", "r_max=0:2:5", "--vary", "attacker.ongoing_cost=0,0.6"],
        [
            "sweep",
            PHISHING,
            "--vary",
            "intensity=rank,curve",
            "--vary",
            "attacker.reward.high=5,10",
        ],
    ],
)
def test_command_writes_text_json_csv_and_plot(cli, tmp_path, command):
    assert cli(*command, "--plot", tmp_path / "plot.png").stdout.split("\n\n")[0].endswith(".")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert cli.json(*command)["format_version"] == 1
    cli(*command, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == cli(*command, "--format", "csv").stdout
    assert (
        len({len(row) for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())}) == 1
    )


@pytest.mark.parametrize(
    ("code", "unneeded_modules"),
    [
        (
            "from gambit_bridge.cli.commands import main\n"
            "main(['solve', '--help'], standalone_mode=False)",
            "numpy",
        ),
        (
            f"import gambit_bridge as gb; print(gb.solve(gb.load({str(PHISHING)!r})))",
            "pygambit pandas scipy",
        ),
        (
            f"import gambit_bridge as gb; print(gb.regimes(gb.load({str(MADRY)!r})))",
            "pygambit pyarrow",
        ),
        (
            "import gambit_bridge as gb, pathlib, tempfile\n"
            "with tempfile.TemporaryDirectory() as folder:\n"
            "    path = pathlib.Path(folder, 'table.csv')\n"
            "    path.write_text('model,clean,pgd\\na,95,3\\nb,87,45\\n')\n"
            "    print(gb.regimes(gb.load(path, game='aacg')))",
            "pygambit pandas",
        ),
    ],
)
def test_startup_skips_unneeded_imports(code, unneeded_modules):
    names = unneeded_modules.split()
    probe = f"{code}\nimport sys\nprint('imported:', *set({names}) & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", probe], text=True).splitlines()[-1]
        == "imported:"
    )


def mutate_bytes(data, rng):
    fragments = [
        b"",
        b",",
        b"\n",
        b'"',
        b"-",
        b"nan",
        b"1e999",
        b"[",
        b"]",
        b"{",
        b"}",
        b"=",
        b"0",
        b"9",
        b"\xff",
        b"\x00",
        b"/",
        b" ",
        b"true",
        b"null",
        b"%",
        b";",
        b"inf",
        b"[]",
        b"{}",
        b'""',
    ]
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 0, 1, 1, 1, 3, 10, len(data)])
        data = (
            data[:start]
            + rng.choice([*fragments, data[rng.randrange(len(data) + 1) :][:12]])
            + data[end:]
        )
    return data


def create_input_files(directory):
    """Map file names to valid content and a command in which {} stands for the path."""
    mixed_game, roc_path = load_example("theorem1"), GAMES / "proposition3.toml"
    for suffix in ("nfg", "gbt"):
        gb.export(mixed_game, directory / f"game.{suffix}")
    check_command = ["check", GAMES / "theorem1.toml", "{}"]

    def strip_comments(text):
        return "\n".join(line.partition("#")[0].strip() for line in text.splitlines())

    return {
        "aacg.toml": (
            strip_comments((GAMES / "three_equilibria.toml").read_text()),
            ["compare", "{}"],
        ),
        "roc.toml": (strip_comments(gb.starter("roc")), ["compare", "{}"]),
        "scores.csv": (
            "label,score\n0,0.1\n1,0.4\n0,0.3\n1,0.9\n",
            ["solve", "{}", "--game", "roc"],
        ),
        "curve.csv": (
            "threshold;fpr;tpr\n1;1;1\n2;0,2;0,9\ninf;0;0\n",
            ["solve", "{}", "--game", "roc"],
        ),
        "counts.csv": (
            "cutoff,tp,fp,tn,fn\n1,9,5,5,1\n2,4,1,9,6\n",
            ["solve", "{}", "--game", "roc"],
        ),
        "wide.csv": (
            "model,clean,pgd,cw\na,95,3,4\nb,87,45,44\n",
            ["regimes", "{}", "--game", "aacg"],
        ),
        "long.csv": (
            "model,attack,acc\na,none,0.9\na,pgd,0.1\n",
            ["regimes", "{}", "--game", "aacg"],
        ),
        "game.nfg": ((directory / "game.nfg").read_text(), ["solve", "{}"]),
        "game.gbt": ((directory / "game.gbt").read_text(), check_command),
        "list.txt": ("NE,58/423,365/423,0.314741,0.685259\nconvex-1,1,0,1,0\n", check_command),
        "result.json": (
            json.dumps(
                {
                    k: v
                    for k, v in gb.solve(mixed_game).to_dict().items()
                    if k in ("game", "equilibria")
                }
            ),
            check_command,
        ),
        "policy.json": (
            json.dumps(gb.fit_policy(gb.load(roc_path), max_thresholds=2).to_dict()),
            ["evaluate", "{}", roc_path],
        ),
    }


@pytest.mark.parametrize("seed", range(2))
def test_malformed_files_never_raise_a_traceback(tmp_path, seed):
    rng = random.Random(seed)
    for name, (text, command) in create_input_files(tmp_path).items():
        statuses = set()
        for attempt in range(100):
            data = mutate_bytes(text.encode(), rng) if attempt else text.encode()
            (tmp_path / name).write_bytes(data)
            arguments = [
                str(tmp_path / name if argument == "{}" else argument) for argument in command
            ]
            result = CliRunner().invoke(main, arguments)
            assert isinstance(result.exception, SystemExit | None), (data, result.exception)
            statuses.add(result.exit_code)
        assert statuses in ({0, 2}, {1, 2}, {0, 1, 2}), name
