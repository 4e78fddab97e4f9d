"""The `streamgp` command: finds the subcommand, runs it, and turns errors into messages."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from streamgp import __version__

# Each is a module of this package with add_arguments(parser) and run(arguments). Only the one
# that is asked for is imported.
COMMANDS = {
    "demo": "learn a simulated circuit in one pass, beside a linear model",
    "fit": "learn a model from a file",
    "simulate": "run a saved model along a file and score it",
    "compare": "score several saved models on several files",
    "response": "give a model's gains, time constants, dead times and Bode plots",
    "select": "show which signals and lags an output depends on",
    "watch": "predict and score rows from standard input as they arrive",
    "report": "write one HTML page on how good a model is and what it learned",
    "export": "write a model as C or as a CasADi function",
    "benchmark": "run a published benchmark protocol",
}


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamgp", description="Learn a nonlinear dynamic system from its signals."
    )
    parser.add_argument("--version", action="version", version=f"streamgp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words and words[0] == name:
            module = import_module(f"streamgp.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = sys.argv[1:] if words is None else words
    for stream in (sys.stdout, sys.stderr):
        # Redirected on Windows, these have a code page that lacks most of the world's letters.
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        arguments = _parser(words).parse_args(words)
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(f"streamgp: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
