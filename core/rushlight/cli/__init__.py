"""The ``rushlight`` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from rushlight import _ranks
from rushlight.tensors import dtypes
from rushlight.version import __version__


class CommandError(Exception):
    """A request that cannot be met. It is shown in one line, with no traceback."""


def _dtypes(text: str) -> list[dtypes.dtype]:
    known = {dtype._name: dtype for dtype in dtypes.REAL}
    if unknown := [name for name in text.split(",") if name not in known]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
    return [known[name] for name in text.split(",")]


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive number, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rushlight", description="Run programs, and check devices.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run a PyTorch program, with torch meaning rushlight")
    run.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module's name")
    run.add_argument("--nproc", type=_count, metavar="N", help="run N ranks of it, through mpiexec")
    run.add_argument("program", metavar="PROGRAM [ARGUMENT ...]", nargs=argparse.PARSER)
    commands.add_parser("devices", help="list the installed device plugins, and whether they work")
    new = commands.add_parser("new-device", help="write a working device into rushlight-NAME/")
    new.add_argument("name", metavar="NAME", help="the device type, as in tensor.to(NAME)")
    check = commands.add_parser("conformance", help="check a device against NumPy references")
    check.add_argument("device", metavar="DEVICE")
    check.add_argument(
        "operators", nargs="*", metavar="OPERATOR", help="only these, such as prims.exp"
    )
    check.add_argument("--dtypes", type=_dtypes, help="only these, such as float32,int64")
    return parser


def _run_program(options: argparse.Namespace) -> int:
    from rushlight.cli._run import run

    # argparse leaves in a "--" that ends our own options.
    words = options.program[options.program[0] == "--" :]
    if options.nproc is None and int(_ranks.placement(os.environ).get("WORLD_SIZE", 1)) == 1:
        return run(words, options.is_module)
    from rushlight.cli._launch import as_rank, launch

    if options.nproc:
        launch(options.nproc, words, options.is_module)
    return as_rank(lambda: run(words, options.is_module))


def _run(options: argparse.Namespace) -> int:
    if options.command == "run":
        return _run_program(options)
    if options.command == "devices":
        from rushlight.cli._devices import list_devices

        print(list_devices())
        return 0
    if options.command == "new-device":
        from rushlight.cli._new_device import write_device

        folder = write_device(options.name, Path())
        print(f"Wrote {folder}/. To install and check it:\n")
        print(f"    pip install -e ./{folder}\n    rushlight conformance {options.name}")
        return 0
    from rushlight.testing import conformance

    try:
        conformance.checks(options.device, options.operators, options.dtypes)
    except (RuntimeError, ValueError) as error:
        raise CommandError(str(error).removeprefix("conformance: ")) from None
    return conformance.main(options.device, options.operators, options.dtypes)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        return _run(options)
    except CommandError as error:
        print(f"rushlight {options.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
