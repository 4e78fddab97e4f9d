"""`streamgp export`: a saved model as C or as a CasADi function."""

import argparse
import sys
from pathlib import Path
from typing import Any

import streamgp
from streamgp.cli.output import check_writable
from streamgp.export import to_c, to_casadi
from streamgp.export.names import DEFAULT_NAME, is_name
from streamgp.optional import require
from streamgp.writing import write_text

_FORMATS = {".c": "c", ".h": "c", ".casadi": "casadi"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by streamgp fit")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="a .c or .casadi file (default: print the C)"
    )
    parser.add_argument(
        "--format", choices=["c", "casadi"], help="(default: by the ending of the file's name)"
    )
    parser.add_argument("--float32", action="store_true", help="write C in single precision")
    parser.add_argument(
        "--name",
        help=f"what the functions are called (default: the file's name, or {DEFAULT_NAME})",
    )


def run(arguments: argparse.Namespace) -> None:
    path, kind, name = arguments.output, arguments.format, arguments.name
    if path:
        check_writable(path, [arguments.model])
        kind = kind or _FORMATS.get(Path(path).suffix.lower())
        if kind is None:
            raise ValueError(f"{path} ends in neither .c nor .casadi: rename it or give --format")
    elif kind == "casadi":
        raise ValueError("a CasADi function needs a file: give -o NAME.casadi")
    if arguments.float32 and kind == "casadi":
        raise ValueError("--float32 is for C: CasADi works in double precision")
    if name is None:
        name = Path(path).stem if path and is_name(Path(path).stem) else DEFAULT_NAME
    model = streamgp.load(arguments.model)
    if not path:
        print(to_c(model, name, float32=arguments.float32), end="")
    elif kind == "casadi":
        write_text(path, _serialised(to_casadi(model, name)))
        print(f"Wrote the function {name}(x, u) to {path}", file=sys.stderr)
    else:
        write_text(path, to_c(model, name, float32=arguments.float32))
        print(f"Wrote {name}_reset and {name}_step to {path}", file=sys.stderr)


def _serialised(function: Any) -> str:
    """What `casadi.Function.save` would write. That reports success even on a full disk."""
    serialiser = require("casadi", "the CasADi export").StringSerializer()
    serialiser.pack(function)
    return str(serialiser.encode())
