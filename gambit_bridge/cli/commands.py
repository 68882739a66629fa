"""The ``gambit-bridge`` program: its commands, help, signal handling and exit status.

Each command is a thin wrapper of a public function.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import gambit_bridge as gb
from gambit_bridge.cli.options import (
    OUTPUT_FORMATS,
    GameSource,
    OutputTarget,
    batch_solve_options,
    concept_option,
    create_output_option,
    drop_unset_options,
    game_argument,
    margin_option,
    max_thresholds_option,
    open_dask_executor,
    output_and_plot_options,
    output_options,
    resamples_option,
    seed_option,
    source_options,
    timeout_option,
    write_stdout,
)
from gambit_bridge.core.errors import BridgeError, InputError
lazy from gambit_bridge.cli.sweep import run_sweep
lazy from gambit_bridge.io.files import validate_suffix, write_text
lazy from gambit_bridge.io.serialization import escape_unprintable
lazy from gambit_bridge.reports.output import create_formatter

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class Terminated(KeyboardInterrupt):
    """A termination signal arrived. Code that cancels a solver on Ctrl-C catches this too."""

    def __init__(self, signal_number: int) -> None:
        self.exit_code = 128 + signal_number


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM and SIGHUP, unless they are ignored, as under nohup."""
    handled = [
        number for number in _TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL
    ]

    def set_handler(handler: signal._HANDLER) -> None:
        for number in handled:
            signal.signal(number, handler)

    def raise_terminated(signal_number: int, _frame: object) -> None:
        # timeout(1) signals the process and then its group; the repeat must not abort the cleanup.
        set_handler(lambda *_: None)
        raise Terminated(signal_number)

    set_handler(raise_terminated)
    try:
        yield
    finally:
        set_handler(signal.SIG_DFL)


class _Command(click.Command):
    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        if option := super().get_help_option(ctx):
            option.callback = _create_print_callback(click.Context.get_help)
        return option


class _CommandGroup(_Command, click.Group):
    command_class = _Command

    def main(self, *args: Any, **options: Any) -> Any:
        if sys.stdout is None:  # it was closed; substitute a stream on which every write fails
            sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
        try:
            return super().main(*args, **options)
        except BridgeError as error:
            write_stderr(f"Error: {error}")
            sys.exit(error.exit_code)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with raise_on_termination(), gb.show_progress():
                return super().invoke(ctx)
        except Terminated as error:
            write_stderr("Terminated.")
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            write_stderr("Interrupted.")
            ctx.exit(130)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def write_stderr(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    try:
        click.echo("\n".join(map(escape_unprintable, message.split("\n"))), err=True)
    except OSError:  # an unwritable stderr must not change the exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _create_print_callback(get_text: Callable[[click.Context], str]) -> Callable[..., None]:
    """Return a flag's callback that prints and exits. Unlike click's, it reports a failed write."""

    def print_and_exit(ctx: click.Context, _: click.Parameter, is_requested: bool) -> None:
        if is_requested and not ctx.resilient_parsing:
            write_stdout(f"{get_text(ctx)}\n")
            ctx.exit()

    return print_and_exit


@click.group(
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_create_print_callback(lambda ctx: f"{ctx.info_name}, version {gb.__version__}"),
    help="Show the version and exit.",
)
def main() -> None:
    """Game theory for classifiers that face an adversary, solved with Gambit.

    GAME is a TOML game file, a data table with --game, or a two-player .nfg or .gbt file.

    Exit status: 0 done; 1 check found a non-equilibrium, or evaluate --strict a failed check;
    2 bad input; 3 time limit reached; 4 a solver failed.

    \b
    Example:
      gambit-bridge solve games/madry.toml
    """


@main.command()
@click.argument("game", type=click.Choice(["aacg", "roc"], case_sensitive=False))
@click.option("-o", "--output", "output_path", metavar="FILE", help="Write it to this new file.")
def init(game: str, output_path: str | None) -> None:
    """Print a commented game file that solves as it is.

    \b
    Example:
      gambit-bridge init roc -o detector.toml
    """
    if output_path is None:
        write_stdout(gb.starter(game))
    elif Path(output_path).exists():
        raise InputError(f"{output_path} exists already")
    else:
        validate_suffix(output_path, "toml")
        write_text(output_path, gb.starter(game))


@main.command()
@click.argument("games", metavar="GAME...", nargs=-1, required=True)
@batch_solve_options
def solve(
    games: tuple[str, ...],
    source: GameSource,
    output: OutputTarget,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Find the equilibria of one game or of many.

    \b
    Examples:
      gambit-bridge solve games/madry.toml --set r_max=0.1
      gambit-bridge solve games/phishing_scores.csv --game roc --concept stackelberg
    """
    source.validate_outputs(games, output.path, output.plot)
    if len(games) == 1:
        output.write_answer(gb.solve(source.load_game(games[0]), **drop_unset_options(options)))
        return
    if output.plot:
        raise InputError("--plot draws one game, but several were given")
    with open_dask_executor(scheduler) as executor:
        batch = gb.solve_files(
            games, executor, jobs=jobs, loader=source.load_game, **drop_unset_options(options)
        )
    output.write_answer(batch)
    failures = [(name, error) for name, error in batch.outcomes if isinstance(error, BridgeError)]
    for name, error in failures:
        write_stderr(f"Error: {name}: {error}")
    sys.exit(min((error.exit_code for _, error in failures), default=0))


@main.command()
@game_argument
@margin_option
@timeout_option
@source_options
@output_and_plot_options
def compare(game: str, source: GameSource, output: OutputTarget, **options: Any) -> None:
    """Compare Nash and Stackelberg with the fixed alternatives.

    \b
    Example:
      gambit-bridge compare games/phishing.toml --plot costs.png
    """
    source.validate_outputs([game], output.path, output.plot)
    output.write_answer(gb.compare(source.load_game(game), **options))


@main.command()
@game_argument
@concept_option
@timeout_option
@source_options
@output_and_plot_options
def regimes(game: str, source: GameSource, output: OutputTarget, **options: Any) -> None:
    """Show which model to deploy for every r_max.

    \b
    Examples:
      gambit-bridge regimes games/shafahi.toml
      gambit-bridge regimes games/theorem1.toml --concept stackelberg --format latex
    """
    source.validate_outputs([game], output.path, output.plot)
    output.write_answer(gb.regimes(source.load_game(game), **drop_unset_options(options)))


@main.command()
@game_argument
@click.option("--penalties", metavar="A,B,C", help="Try these penalties, not the game's own.")
@source_options
@output_and_plot_options
def pairs(game: str, penalties: str | None, source: GameSource, output: OutputTarget) -> None:
    """Find the best pair of thresholds, and the penalty's effect.

    \b
    Example:
      gambit-bridge pairs games/phishing.toml --penalties 0.5,2,10
    """
    source.validate_outputs([game], output.path, output.plot)
    output.write_answer(
        gb.pairs(
            source.load_game(game), penalties=None if penalties is None else penalties.split(",")
        )
    )


@main.command()
@game_argument
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="KEY=VALUES",
    help="START:STOP:COUNT, or A,B,C. Repeat it for a grid.",
)
@batch_solve_options
def sweep(
    game: str,
    vary: tuple[str, ...],
    source: GameSource,
    output: OutputTarget,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Solve at every point of a grid of parameters.

    With -o, rows are saved as they finish, and the same command resumes an interrupted sweep.

    \b
    Example:
      gambit-bridge sweep games/shafahi.toml --vary r_max=0:1:101 -o sweep.csv
    """
    with open_dask_executor(scheduler) as executor:
        failure_count = run_sweep(
            game, vary, source, output, executor, jobs, drop_unset_options(options)
        )
    if failure_count:
        write_stderr(f"Points that failed or timed out: {failure_count:,}. Their rows say why.")


@main.command()
@game_argument
@create_output_option("An .nfg table, an .efg tree, or a .gbt workbook with our equilibria in it.")
@click.option("--reduce", is_flag=True, help="Leave out the strictly dominated actions.")
@timeout_option
@source_options
def export(game: str, output_path: str, source: GameSource, **options: Any) -> None:
    """Write the game for Gambit's GUI and tools.

    \b
    Example:
      gambit-bridge export games/phishing.toml --points 8 -o phishing.gbt
    """
    source.validate_outputs([game], output_path)
    formatter = create_formatter(gb.export(source.load_game(game), output_path, **options))
    write_stderr("\n".join(map(str, [*formatter.summarize_input(), *formatter.build_blocks()])))


@main.command()
@game_argument
@click.argument("profiles")
@timeout_option
@source_options
@output_options
def check(
    game: str, profiles: str, source: GameSource, output: OutputTarget, **options: Any
) -> None:
    """Check whether profiles are equilibria, and describe them.

    PROFILES is a .gbt workbook, the output of Gambit's tools, our own JSON, or - for a pipe.

    \b
    Example:
      gambit-bridge export games/three_equilibria.toml -o three.gbt
      gambit-bridge check games/three_equilibria.toml three.gbt
    """
    source.validate_outputs([game], output.path, other_inputs=[profiles])
    profile_check = gb.check(
        source.load_game(game), sys.stdin.buffer if profiles == "-" else profiles, **options
    )
    output.write_answer(profile_check)
    sys.exit(0 if profile_check.ok else 1)


@main.command()
@game_argument
@create_output_option("The policy file, in JSON.")
@concept_option
@margin_option
@max_thresholds_option
@timeout_option
@source_options
@click.option(
    "--format",
    "output_format",
    type=click.Choice(OUTPUT_FORMATS),
    help="Of the summary that is printed.",
)
def policy(
    game: str, output_path: str, output_format: str | None, source: GameSource, **options: Any
) -> None:
    """Write the policy to deploy.

    It maximises the worst saving over policy.baseline, with each parameter within policy.doubt of
    its nominal value.

    \b
    Example:
      gambit-bridge policy games/phishing.toml -o policy.json
    """
    source.validate_outputs([game], output_path)
    validate_suffix(output_path, "json")  # before the fit, which may take minutes
    fitted_policy = gb.fit_policy(source.load_game(game), **drop_unset_options(options))
    fitted_policy.save(output_path)
    OutputTarget(output_format, None).write_answer(fitted_policy)


@main.command()
@click.argument("policy")
@game_argument
@resamples_option
@seed_option
@timeout_option
@click.option("--strict", is_flag=True, help="Exit with status 1 unless every check passes.")
@source_options
@output_options
def evaluate(
    policy: str, game: str, strict: bool, source: GameSource, output: OutputTarget, **options: Any
) -> None:
    """Test a policy for drift on other data, and estimate its saving there.

    A game file supplies its own costs. A data table uses those that the policy was fitted for.
    Scores without labels are compared with those that it was fitted to.

    \b
    Example:
      gambit-bridge policy games/phishing.toml -o policy.json
      gambit-bridge evaluate policy.json games/phishing_holdout.csv
    """
    fitted_policy = gb.Policy.load(policy)
    if source.kind not in (None, fitted_policy.game):
        raise InputError(
            f"the policy is for a game of kind {fitted_policy.game!r}, not {source.kind!r}"
        )
    if Path(game).suffix.lower() != ".toml":
        source.kind = fitted_policy.game
    source.validate_outputs([game], output.path, other_inputs=[policy])
    if source.points is None and source.delta is None:
        evaluation = gb.evaluate(
            fitted_policy, game, settings=source.settings, **drop_unset_options(options)
        )
    else:
        evaluation = gb.evaluate(
            fitted_policy, source.load_game(game), **drop_unset_options(options)
        )
    output.write_answer(evaluation)
    sys.exit(1 if strict and not evaluation.holds else 0)


@main.command()
@game_argument
@create_output_option("The page, in HTML.")
@click.option("--held-out", metavar="FILE", help="Labelled data to test the policy on.")
@margin_option
@max_thresholds_option
@resamples_option
@seed_option
@timeout_option
@source_options
def report(game: str, output_path: str, source: GameSource, **options: Any) -> None:
    """Write one page for whoever must approve the change.

    \b
    Example:
      gambit-bridge report games/shafahi.toml -o report.html
    """
    source.validate_outputs([game, *filter(None, [options["held_out"]])], output_path)
    validate_suffix(output_path, "html")
    gb.report(source.load_game(game), output_path, **drop_unset_options(options))
    write_stderr(f"Wrote {output_path}.")
