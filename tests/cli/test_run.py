"""`rushlight run` is Python, but with torch meaning rushlight in the process and its workers."""

import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run(tmp_path):
    """Run the command in a folder that has a decoy, which stands for an installed PyTorch."""
    (decoy := tmp_path / "site" / "torch").mkdir(parents=True)
    (decoy / "__init__.py").write_text("")
    (decoy / "only_theirs.py").write_text("")
    path = os.pathsep.join([str(decoy.parent), *sys.path[1:]])

    def run(*words, **files):
        for name, text in files.items():
            (file := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
            file.write_text(textwrap.dedent(text))
        command = [sys.executable, "-m", "rushlight", "run", *words]
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}, "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


def test_torch_is_the_very_same_modules(run):
    program = """
        import importlib.metadata, importlib.util
        assert importlib.util.find_spec("torch").origin
        import torch.nn.functional as F, torch.nn.modules.module, torch._dynamo.config
        from torch.nn.utils.weight_norm import WeightNorm
        import rushlight.nn
        assert torch is rushlight and F is rushlight.nn.functional
        assert torch.nn.modules.module.Module is rushlight.nn.Module
        assert callable(torch.nn.utils.weight_norm) and torch.nn.__spec__.name == "rushlight.nn"
        assert importlib.util.find_spec("torch.only_theirs") is None
        assert importlib.metadata.version("torch") == torch.__version__
        assert "2.6" < torch.__version__ < (2, 14) and torch.__version__ >= "2.13.0"
    """
    result = run("program.py", program=program)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_double_dash_ends_the_commands_own_options(run):
    result = run("--", "program.py", "--", "-h", program="import sys; print(*sys.argv)")
    assert result.stdout == "program.py -- -h\n"


def test_workers_get_the_alias_and_other_programs_do_not(run):
    program = """
        import multiprocessing, subprocess, sys, torch
        def name():
            return torch.__name__
        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(name), flush=True)
            subprocess.run([sys.executable, "-c", "import torch; print(torch.__name__)"])
    """
    assert run("program.py", program=program).stdout.split() == [*["rushlight"] * 3, "torch"]


@pytest.mark.parametrize("start", [["app/__main__.py"], ["-m", "app"], ["app"]])
def test_the_program_is_main_until_the_end_and_gets_every_argument(run, start):
    program = """
        import atexit, pickle, sys
        class Mine: pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine()))) is Mine))
        print(__name__, *sys.argv[1:])
        sys.exit(3)
    """
    result = run(*start, "-h", "-m", "--", "--version", **{"app/__main__": program})
    assert (result.returncode, result.stdout) == (3, "__main__ -h -m -- --version\nTrue\n")


def test_a_script_imports_its_neighbours_and_fails_with_its_own_traceback(run):
    result = run("app/a.py", **{"app/a": "import b", "app/b": "1 / 0"})
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr
    assert result.stderr.count("File ") == 2


def test_a_missing_script_gets_one_line(run):
    result = run("absent.py")
    assert result.returncode == 2
    assert result.stderr == "rushlight run: cannot open absent.py: No such file or directory\n"
