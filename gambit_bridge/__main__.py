"""The program's entry point."""

import gc

lazy from gambit_bridge.cli.commands import main


def run() -> None:
    # A short command is mostly imports. Garbage collection during them, and again at exit, would
    # take a fifth of its time. `main` is imported lazily, after this call.
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
