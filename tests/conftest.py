import json
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from gambit_bridge.cli.commands import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell ignores SIGINT in its background jobs, which would fail the tests of Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def reference_directory():
    """The directory of real data and Gambit's own files, which is not part of the project."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the reference files are absent")
    return directory


@pytest.fixture
def cli():
    """A function that runs the CLI in this process, and asserts its exit `status`."""

    def run_cli(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    run_cli.json = lambda *arguments, **options: json.loads(
        run_cli(*arguments, "--format", "json", **options).stdout, parse_constant=pytest.fail
    )
    return run_cli
