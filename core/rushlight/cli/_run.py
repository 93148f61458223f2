"""``rushlight run``: a Python program, with ``torch`` meaning rushlight."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from rushlight.cli import CommandError
from rushlight.compat import _alias

# What ``python -m`` itself calls. The public functions take ``__main__`` away again on return,
# while the program's threads and exit handlers may still need it.
_run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def _script(path: str, main: ModuleType) -> Callable[[], object]:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise CommandError(f"cannot open {path}: {error.strerror}") from None
    main.__file__ = location = os.path.abspath(path)
    return lambda: exec(compile(source, location, "exec", dont_inherit=True), vars(main))


def run(words: Sequence[str], is_module: bool) -> int:
    """Run a script or a module with its arguments, as Python would."""
    main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    start: Callable[[], object]
    if is_module:
        folder, start = os.getcwd(), lambda: _run_as_main(words[0])
        sys.argv = ["-m", *words[1:]]
    elif pkgutil.get_importer(words[0]) is not None:  # a folder or an archive with a __main__.py
        folder, start = words[0], lambda: _run_as_main("__main__", alter_argv=False)
        sys.argv = list(words)
    else:
        folder, start = os.path.dirname(os.path.realpath(words[0])), _script(words[0], main)
        sys.argv = list(words)
    _alias.install()
    sys.path[: not sys.flags.safe_path] = [folder]  # in place of this command's own
    sys.modules["__main__"] = main
    try:
        start()
    except (Exception, KeyboardInterrupt) as error:
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
