"""The benchmark cases. Each draws its inputs from the run's seed.

A case is a generator that yields the package's call, and is sent its result. It then yields each
peer as a name, a call and a check of the call's result. The package's time includes building and
verifying the game; peers get precomputed matrices. A factory is a callable that builds a game.
"""

import os
import subprocess
import sys
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import peers
lazy import pyarrow as pa
lazy from pyarrow.csv import write_csv
lazy from pyarrow.parquet import write_table
lazy from sklearn.metrics import roc_curve

import gambit_bridge as gb

GAMES = Path(__file__).parent.parent / "games"
CASES = {}  # name -> (case, the target ratio of the fastest peer's time to the package's)


def add_case(name, case, *arguments, target=None, **options):
    CASES[name] = partial(case, *arguments, **options), target


def draw_scores(rng, size):
    labels = rng.random(size) < 0.4
    return labels, rng.normal(size=size) + 2 * labels


def draw_roc_factory(rng, points, digits=4, **parameters):
    fpr = np.sort(rng.random(points) ** 3)
    tpr = np.sort((fpr**0.15 + rng.normal(0, 0.005, points)).clip(0, 1))
    return partial(gb.ROCGame, fpr=fpr.round(digits), tpr=tpr.round(digits), **parameters)


def draw_aacg_factory(rng, models, attacks, digits=4, r_max=1, **parameters):
    """Return a game factory in which accuracy falls as robustness rises, with noise per attack."""
    effort = rng.random(models)
    accuracy = 0.96 - 0.2 * effort**2 + rng.normal(0, 0.002, models)
    robustness = 0.1 + 0.45 * effort[:, None] ** 0.7 + rng.normal(0, 0.06, (models, attacks))
    rates = {"accuracy": accuracy.round(digits), "robustness": robustness.clip(0, 1).round(digits)}
    return partial(gb.AACGame, **rates, r_max=r_max, **parameters)


def load_corruptions_factory(rng):
    game = gb.load(os.environ["ROBUSTBENCH"], game="aacg")
    return partial(gb.AACGame, accuracy=game.accuracy, robustness=game.robustness, r_max=0.2)


def draw_bimatrix_factory(rng, size):
    return partial(
        gb.BimatrixGame,
        defender=rng.integers(999, size=(size, size)),
        attacker=rng.integers(999, size=(size, size)),
    )


def draw_scores_factory(rng, size):
    return partial(gb.ROCGame.from_predictions, *draw_scores(rng, size))


def time_all_equilibria(create_factory, *size, rng, peer_names=("lrsnash", "QuantEcon"), **options):
    create_game = create_factory(rng, *size, **options)
    result = yield lambda: gb.solve(create_game())
    payoffs = result.game.matrices()
    runners = {
        "lrsnash": peers.prepare_lrsnash,
        "QuantEcon": peers.prepare_quantecon,
        "Nashpy": peers.prepare_nashpy,
        "pygambit": peers.prepare_pygambit,
    }

    def check_profiles(profiles):
        return peers.are_equilibria(payoffs, profiles) and peers.count_distinct(profiles) >= len(
            result.equilibria
        )

    for name in peer_names:
        yield (
            name + ("" if result.complete else " (ours is incomplete)"),
            runners[name](payoffs),
            check_profiles,
        )


def time_one_equilibrium(create_factory, *size, rng, method="auto", **options):
    create_game = create_factory(rng, *size, **options)
    payoffs = (yield lambda: gb.solve(create_game(), method=method)).game.matrices()
    check = partial(peers.are_equilibria, payoffs)
    if method == "lcp":
        yield "pygambit", peers.prepare_pygambit(payoffs, "lcp", stop_after=1), check
    else:
        yield "QuantEcon", peers.prepare_quantecon(payoffs, "lemke_howson"), check


def time_commitment(create_factory, *size, rng, **options):
    create_game = create_factory(rng, *size, **options)
    result = yield lambda: gb.solve(create_game(), "stackelberg")
    utility = float(result.equilibria[0].defender.utility)
    yield (
        "LPs on HiGHS",
        peers.prepare_multiple_lps(result.game.matrices()),
        lambda v: abs(v - utility) < 1e-6,
    )


def create_attacker_types(count):
    return [
        {"share": Fraction(1, count), "penalty": 1 + 3 * k, "miss_cost": {"high": 20 - k}}
        for k in range(count)
    ]


def time_attacker_types(points, count, concept, rng, peer=True):
    """Time `concept` on a smooth curve, on which most points are in the support."""
    steps = np.linspace(0, 1, points)
    digits = 4 if points < 100 else 12
    rates = {"fpr": (1 - steps) ** rng.uniform(3, 5), "tpr": 1 - steps**2}
    create_game = partial(
        gb.ROCGame,
        **{key: v.round(digits) for key, v in rates.items()},
        attackers=create_attacker_types(count),
    )
    result = yield lambda: gb.solve(create_game(), concept)
    game, utility = result.game, float(result.equilibria[0].defender.utility)
    if peer and concept == "nash":
        yield (
            "pygambit's lcp",
            peers.prepare_tree_lcp(gb.to_gambit(game)),
            lambda v: gb.check(game, v).ok,
        )
    elif peer:
        type_payoffs = [
            (attacker_type.share, *attacker_type.game.matrices())
            for attacker_type in game.attackers
        ]
        yield (
            "tight MILP on HiGHS",
            peers.prepare_tight_milp(type_payoffs),
            lambda v: abs(v - utility) < 1e-3,
        )


def time_model_policy(*size, rng, **options):
    create_game = draw_aacg_factory(rng, *size, **options)
    fitted = (yield lambda: gb.fit_policy(create_game())).fitted
    yield (
        "LPs on HiGHS",
        peers.prepare_multiple_lps(create_game().matrices()),
        lambda v: abs(v - fitted["stackelberg_utility"]) < 1e-6,
    )


def time_from_scores(size, concept, *, rng):
    labels, values = draw_scores(rng, size)
    call = gb.fit_policy if concept == "policy" else partial(gb.solve, concept=concept)
    yield lambda: call(gb.ROCGame.from_predictions(labels, values))
    game = gb.ROCGame.from_predictions(labels, values)
    area = -np.trapezoid(game.tpr, game.fpr)
    yield (
        "roc_curve alone",
        lambda: roc_curve(labels, values),
        lambda c: np.isclose(np.trapezoid(c[1], c[0]), area),
    )


def draw_measured_scores(rng, size, kinds, detectors):
    """Return `from_predictions` arguments. Later kinds, and earlier detectors, separate better."""
    labels, kind = rng.random(size) < 0.4, rng.integers(kinds or 1, size=size)
    gaps = (1 + 2.5 * kind / kinds if kinds else 2) * labels
    values = rng.normal(size=(size, detectors)) + gaps[:, None] * 0.75 ** np.arange(detectors)
    return {"y_true": labels, "y_score": values, "attack": kind if kinds else None}


def draw_measured_factory(rng, *size):
    return partial(gb.ROCGame.from_predictions, **draw_measured_scores(rng, *size))


def load_voice_factory(rng):
    rows = np.loadtxt(os.environ["ASVSPOOF"], dtype=str)
    labels, values = rows[:, 2] == "spoof", rows[:, 3].astype(float)
    return partial(gb.ROCGame.from_predictions, labels, values, attack=rows[:, 1])


def time_from_measured(concept, *size, rng):
    arguments = draw_measured_scores(rng, *size)
    game = (yield lambda: gb.solve(gb.ROCGame.from_predictions(**arguments), concept)).game
    first = game.detectors.curves[0]
    yield (
        "roc_curve on one column",
        lambda: roc_curve(arguments["y_true"], arguments["y_score"][:, 0]),
        lambda c: np.isclose(np.trapezoid(c[1], c[0]), -np.trapezoid(first.tpr, first.fpr)),
    )


def time_large_table(*size, rng, call=gb.solve, **options):
    create_game = draw_aacg_factory(rng, *size, **options)
    assert (yield lambda: call(create_game())).complete
    game = create_game()
    run = peers.prepare_float_path(*peers.to_floats([game.accuracy, game.robustness]))
    ccr = (
        gb.solve(game.replace({"r_max": 0.5, "defender": {}, "attacker": {}}))
        .equilibria[0]
        .metrics["ccr"]
    )
    yield "float path alone", run, lambda lines: np.isclose(max(a + b / 2 for a, b in lines), ccr)


def time_sweep(points, jobs, *, rng):
    game, r_max_values = (
        gb.load(GAMES / "shafahi.toml"),
        [Fraction(k + 1, points) for k in range(points)],
    )
    frame = yield lambda: gb.sweep(
        gb.load(GAMES / "shafahi.toml"), {"r_max": r_max_values}, jobs=jobs
    )
    expected = frame.groupby("point")["defender_utility"].min().tolist()
    yield (
        "pygambit loop",
        peers.prepare_pygambit_loop(
            *peers.to_fractions([game.accuracy, game.robustness[:, 0]]), r_max_values
        ),
        expected.__eq__,
    )


def time_threshold_policy(size, *, rng):
    create_game = draw_scores_factory(rng, size)
    worst_saving = (yield lambda: gb.fit_policy(create_game())).fitted["worst_saving_percent"]
    yield (
        "LPs on HiGHS",
        peers.prepare_dense_policy_lps(create_game()),
        lambda saving: abs(saving - worst_saving) < 0.05,
    )


def time_decide(size, *, rng):
    policy, values = gb.fit_policy(draw_scores_factory(rng, 5000)()), draw_scores(rng, size)[1]
    rate = (yield lambda: policy.decide(values)).mean()
    yield (
        "NumPy",
        lambda: values >= rng.choice(policy.choices, size, p=policy.probabilities),
        lambda a: abs(a.mean() - rate) < 0.01,
    )


def time_export(create_factory, *size, rng):
    game = create_factory(rng, *size)()
    yield lambda: gb.export(game, "game.nfg")
    arrays = peers.to_fractions(game.matrices())
    yield (
        "pygambit",
        lambda: peers.create_pygambit_game(*arrays)[0].to_nfg(),
        lambda text: text.startswith("NFG"),
    )


def time_function(call, create_factory, *size, rng, **options):
    """Time `call` on a game, without a peer."""
    create_game = create_factory(rng, *size, **options)
    yield lambda: call(create_game())


def time_formatting(format_result, size, *, rng):
    result = gb.solve(draw_scores_factory(rng, size)(), "stackelberg")
    yield partial(format_result, result)


def prepare_python(*arguments):
    return partial(
        subprocess.run, [sys.executable, *map(str, arguments)], capture_output=True, check=True
    )


def time_command(command_line, *, rng, rows=0, peer=None):
    """Time `command_line` in a new process. {games} is the examples; scores.csv has `rows` rows."""
    if rows:
        labels, values = draw_scores(rng, rows)
        events = pa.table({"label": labels.astype(int), "score": values})
        if "scores.parquet" in command_line:
            write_table(events, "scores.parquet")
        else:
            write_csv(events, "scores.csv")
        del labels, values, events
    if "table.csv" in command_line:
        game = draw_aacg_factory(rng, 200, 50)()
        cells = np.column_stack(
            [np.arange(200), *peers.to_floats([game.accuracy, game.robustness])]
        )
        np.savetxt(
            "table.csv",
            cells,
            "%g",
            ",",
            header=",".join(["model", "clean", *game.attacks]),
            comments="",
        )
    *setup_steps, timed_step = (
        prepare_python("-m", "gambit_bridge", *part.format(games=GAMES).split())
        for part in command_line.split(" && ")
    )
    for step in setup_steps:
        step()
    yield timed_step
    if peer:
        yield peer[0], prepare_python("-c", peer[1]), lambda run: not run.returncode


ALL_PEERS = ("lrsnash", "QuantEcon", "Nashpy", "pygambit")
DETERRED = {"attacker": {"penalty": 0}, "intensity": "rank", "rational_ratio": 9}
for points, note, options in [
    (6, "", {"peer_names": ALL_PEERS}),
    (12, "", {}),
    (16, "", {"target": 20}),
    (12, ", 17 digits", {"digits": 17}),
    (14, ", tied costs", {"digits": 2, "defender": {"miss_cost": 15}}),
    (12, ", one reward (ties)", {"attacker": {"reward": 5}}),
    (14, ", one reward (ties)", {"attacker": {"reward": 5}}),
    (9, ", no penalty (ties)", DETERRED),
    (10, ", no penalty (ties)", DETERRED),
    (14, ", no penalty (ties)", DETERRED),
]:
    name = f"all equilibria: ROC, {points} points{note}"
    add_case(name, time_all_equilibria, draw_roc_factory, points, **{"target": 2, **options})
for models, attacks, note, options in [
    (6, 2, "", {"peer_names": ALL_PEERS}),
    (15, 8, "", {}),
    (15, 8, ", 17 digits", {"digits": 17}),
    (12, 6, ", 1 digit (ties)", {"digits": 1}),
    (20, 10, ", 1 digit (ties)", {"digits": 1}),
    (16, 10, ", 2 digits (ties)", {"digits": 2}),
    (4, 75, "", {"peer_names": ["lrsnash"]}),
]:
    name = f"all equilibria: AACG, {models}×{attacks}{note}"
    add_case(
        name,
        time_all_equilibria,
        draw_aacg_factory,
        models,
        attacks,
        r_max=0.3,
        target=2,
        **options,
    )
if "ROBUSTBENCH" in os.environ:
    name = "all equilibria: RobustBench corruptions"
    add_case(name, time_all_equilibria, load_corruptions_factory, peer_names=["lrsnash"], target=10)
add_case("all equilibria: AACG, 200×50", time_large_table, 200, 50, target=0.1)
add_case("all equilibria: AACG, 1000×100", time_large_table, 1000, 100, target=0.1)
for models, attacks in ((200, 50), (1000, 100)):
    costs = {
        "defender": {"ongoing_cost": np.arange(models) % 7 / 1000},
        "attacker": {"ongoing_cost": 0.6},
    }
    add_case(
        f"all equilibria: AACG, {models}×{attacks}, costs on both sides",
        time_large_table,
        models,
        attacks,
        **costs,
        target=0.1,
    )
add_case(
    "all equilibria: plain 7×7",
    time_all_equilibria,
    draw_bimatrix_factory,
    7,
    peer_names=["pygambit"],
    target=1 / 1.2,
)
add_case("one equilibrium: ROC, 300 points", time_one_equilibrium, draw_roc_factory, 300, target=2)
add_case(
    "one equilibrium: ROC, 1,000 points",
    time_one_equilibrium,
    draw_roc_factory,
    1000,
    digits=6,
    target=5,
)
add_case(
    "one equilibrium: ROC, 1,000 points, 17 digits",
    time_one_equilibrium,
    draw_roc_factory,
    1000,
    digits=17,
    target=2,
)
add_case(
    "one equilibrium: AACG, 1000×100",
    time_one_equilibrium,
    draw_aacg_factory,
    1000,
    100,
    r_max=0.3,
    target=2,
)
name = "one equilibrium: AACG, 1000×100, 17 digits"
add_case(name, time_one_equilibrium, draw_aacg_factory, 1000, 100, r_max=0.3, digits=17, target=2)
add_case(
    "one equilibrium: AACG, 300×300",
    time_one_equilibrium,
    draw_aacg_factory,
    300,
    300,
    r_max=0.3,
    target=2,
)
name, attack_cost = "one equilibrium: AACG, 1000×100, costly attacks", {"ongoing_cost": 0.6}
add_case(
    name,
    time_one_equilibrium,
    draw_aacg_factory,
    1000,
    100,
    r_max=0.3,
    attacker=attack_cost,
    target=2,
)
add_case(
    "lcp: ROC, 100 points", time_one_equilibrium, draw_roc_factory, 100, method="lcp", target=2
)
add_case(
    "lcp: plain 30×30",
    time_one_equilibrium,
    draw_bimatrix_factory,
    30,
    method="lcp",
    target=1 / 1.2,
)
add_case("Nash from 1 million scores", time_from_scores, 10**6, "nash", target=2)
add_case("Nash from 10 million scores", time_from_scores, 10**7, "nash", target=2.5)
add_case("Stackelberg: ROC, 100 points", time_commitment, draw_roc_factory, 100, target=50)
add_case(
    "Stackelberg: ROC, 100 points, 17 digits",
    time_commitment,
    draw_roc_factory,
    100,
    digits=17,
    target=2,
)
add_case(
    "Stackelberg: AACG, 21×75", time_commitment, draw_aacg_factory, 21, 75, r_max=0.3, target=2
)
add_case(
    "Stackelberg: AACG, 200×50", time_commitment, draw_aacg_factory, 200, 50, r_max=0.3, target=2
)
add_case(
    "Stackelberg: AACG, 1000×100",
    time_commitment,
    draw_aacg_factory,
    1000,
    100,
    r_max=0.3,
    target=2,
)
add_case(
    "Stackelberg: AACG, 100×1000",
    time_commitment,
    draw_aacg_factory,
    100,
    1000,
    r_max=0.3,
    target=10,
)
add_case("policy: AACG, 200×500", time_model_policy, 200, 500, r_max=0.3, target=10)
add_case("Stackelberg from 1 million scores", time_from_scores, 10**6, "stackelberg", target=0.1)
add_case("Stackelberg from 10 million scores", time_from_scores, 10**7, "stackelberg", target=0.1)
add_case("regimes: 200×50", time_large_table, 200, 50, call=gb.regimes, target=2)
add_case(
    "regimes, Stackelberg: 200×50",
    time_function,
    partial(gb.regimes, concept="stackelberg"),
    draw_aacg_factory,
    200,
    50,
)
add_case("sweep: 10,000 points, one core", time_sweep, 10_000, 1, target=2)
add_case("sweep: 10,000 points, two cores", time_sweep, 10_000, 2, target=3)
add_case("types: Stackelberg, 50 points × 3", time_attacker_types, 50, 3, "stackelberg", target=200)
add_case("types: Nash, 20 points × 3", time_attacker_types, 20, 3, "nash", target=20)
for points in (2500, 25_000, 100_000):
    for concept in ("nash", "stackelberg"):
        name = f"types: {concept.title()}, {points:,} points × 10"
        add_case(name, time_attacker_types, points, 10, concept, peer=False)
add_case(
    "Stackelberg: 17,000 scores, 13 kinds",
    time_commitment,
    draw_measured_factory,
    17_000,
    13,
    1,
    target=20,
)
if "ASVSPOOF" in os.environ:  # the scores of the ASVspoof 2019 LA task: id, kind, label, score
    add_case("Stackelberg: voice spoofing", time_commitment, load_voice_factory, target=20)
for concept in ("nash", "stackelberg"):
    # The limit is five times roc_curve's time, plus 2 s.
    for description, size in {"50 kinds": (50, 1), "two detectors": (0, 2)}.items():
        name = f"{concept.title()} from 1 million scores, {description}"
        add_case(name, time_from_measured, concept, 10**6, *size, target=1 / 12)
add_case(
    "policy: 17,000 scores, 13 kinds",
    time_function,
    gb.fit_policy,
    draw_measured_factory,
    17_000,
    13,
    1,
)
add_case("policy: two detectors", time_function, gb.fit_policy, draw_measured_factory, 17_000, 0, 2)
add_case("policy: ROC, 300 points", time_threshold_policy, 300, target=100)
add_case("policy from 10 million scores", time_from_scores, 10**7, "policy", target=0.5)
add_case("decide: 1 million scores", time_decide, 10**6, target=1)
add_case("export: AACG, 6×2", time_export, draw_aacg_factory, 6, 2)
add_case("export: ROC, 300 points", time_export, draw_roc_factory, 300, target=1 / 1.2)
for size in (2000, 200_000):
    for name, call in {
        "compare": gb.compare,
        "discretize to 8 points": lambda game: gb.discretize(game, points=8),
        "pairs": lambda game: gb.pairs(game),
        "check": lambda game: gb.check(game, gb.solve(game)),
        "policy": lambda game: gb.fit_policy(game),
        "policy and evaluate": lambda game: gb.evaluate(gb.fit_policy(game), game),
        "report": lambda game: gb.report(game),
    }.items():
        add_case(f"{name}: {size:,} scores", time_function, call, draw_scores_factory, size)
for name, format_result in {
    "text": str,
    "JSON": gb.Result.to_json,
    "CSV": gb.Result.to_csv,
}.items():
    add_case(
        f"print as {name}: Stackelberg from 1 million scores", time_formatting, format_result, 10**6
    )
name = "solve and print as JSON: ROC, 14 points, no penalty (ties)"
add_case(
    name, time_function, lambda game: gb.solve(game).to_json(), draw_roc_factory, 14, **DETERRED
)


def create_pandas_peer(file_format):
    return "pandas and roc_curve", (
        f"import pandas, sklearn.metrics; t = pandas.read_{file_format}('scores.{file_format}'); "
        "sklearn.metrics.roc_curve(t.label, t.score)"
    )


add_case("$ --help", time_command, "--help", peer=("import pygambit", "import pygambit"), target=4)
add_case("$ init", time_command, "init roc")
for rows in (10**6, 10**7):
    add_case(
        f"$ solve, {rows:,} scores",
        time_command,
        "solve scores.csv --game roc",
        rows=rows,
        peer=create_pandas_peer("csv"),
        target=2,
    )
for file_format, name in (("csv", "CSV"), ("parquet", "Parquet")):
    line = f"policy scores.{file_format} --game roc -o policy.json"
    name = f"$ policy, 10,000,000 scores in {name}"
    add_case(name, time_command, line, rows=10**7, peer=create_pandas_peer(file_format), target=2)
for game in ("phishing_types", "impostors", "two_detectors"):
    for name, extra_options in (
        ("solve", ""),
        ("policy", "-o policy.json"),
        ("report", "-o page.html"),
    ):
        add_case(f"$ {name}, {game}", time_command, f"{name} {{games}}/{game}.toml {extra_options}")
for name, extra_options in {
    "solve": "",
    "compare": "",
    "regimes": "",
    "export": "-o game.gbt",
    "policy": "-o policy.json",
    "report": "-o page.html",
}.items():
    add_case(f"$ {name}, Shafahi", time_command, f"{name} {{games}}/shafahi.toml {extra_options}")
    add_case(
        f"$ {name}, 200×50 table",
        time_command,
        f"{name} table.csv --game aacg --set r_max=0.3 {extra_options}",
    )
for size, game in {
    "Shafahi": "{games}/shafahi.toml",
    "1,000,000 scores": "scores.csv --game roc",
}.items():
    rows = 10**6 * ("scores" in game)
    add_case(
        f"$ check, {size}",
        time_command,
        f"solve {game} -o out.json && check {game} out.json",
        rows=rows,
    )
    add_case(
        f"$ evaluate, {size}",
        time_command,
        f"policy {game} -o policy.json && evaluate policy.json {game}",
        rows=rows,
    )
add_case(
    "$ policy, 1,000,000 scores",
    time_command,
    "policy scores.csv --game roc -o policy.json",
    rows=10**6,
)
add_case("$ pairs, phishing", time_command, "pairs {games}/phishing.toml")
for points in (10**4, 10**5):
    add_case(
        f"$ sweep, {points:,} points",
        time_command,
        f"sweep {{games}}/shafahi.toml --vary r_max=0:1:{points} -o rows.csv",
    )

# The jobs that users would compare: docs/performance.md has these.
HEADLINES = [
    "all equilibria: ROC, 6 points",
    "all equilibria: ROC, 16 points",
    "all equilibria: ROC, 10 points, no penalty (ties)",
    "one equilibrium: ROC, 1,000 points",
    "Stackelberg: ROC, 100 points",
    "Nash from 10 million scores",
    "policy: ROC, 300 points",
    "policy from 10 million scores",
    "$ policy, 10,000,000 scores in CSV",
    "$ policy, 10,000,000 scores in Parquet",
    "decide: 1 million scores",
    "types: Nash, 20 points × 3",
    "types: Stackelberg, 50 points × 3",
    "Stackelberg: 17,000 scores, 13 kinds",
    "Stackelberg from 1 million scores, two detectors",
    "all equilibria: AACG, 15×8",
    "one equilibrium: AACG, 1000×100",
    "one equilibrium: AACG, 1000×100, 17 digits",
    "one equilibrium: AACG, 1000×100, costly attacks",
    "one equilibrium: AACG, 300×300",
    "Stackelberg: AACG, 200×50",
    "policy: AACG, 200×500",
    "regimes: 200×50",
    "sweep: 10,000 points, two cores",
    "$ solve, Shafahi",
]
