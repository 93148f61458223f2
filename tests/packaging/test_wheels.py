"""The project works from its wheels and from a git URL, outside the checkout."""

import zipfile


def trains(environment):
    result = environment.run(environment.example, "--steps", "3")
    assert result.returncode == 0, result.stderr
    return 0 < float(result.stdout.rpartition("held-out loss ")[2]) < 6


def test_the_example_runs_from_the_wheels(environment, wheels):
    environment.install(*wheels.values())
    assert trains(environment)
    where = environment.run(
        "-c", "import rushlight as r; r.ones(2, device='meta'); print(r.__file__)"
    )
    assert where.stdout.startswith(str(environment.site))


def test_the_example_runs_from_a_git_url(environment, repository):
    url = f"git+{repository.as_uri()}"
    environment.install(url, f"{url}#subdirectory=backends/cpu_llvm")
    assert trains(environment)


def test_the_core_imports_alone_and_says_which_wheel_is_missing(environment, wheels):
    environment.install(wheels["rushlight"])
    assert environment.run("-c", "import rushlight.nn, rushlight.optim").returncode == 0
    result = environment.run("-c", "import rushlight; rushlight.ones(2)")
    assert "install the wheel rushlight-cpu-llvm" in result.stderr.splitlines()[-1]


def test_the_cuda_wheel_has_its_sources_and_says_that_it_needs_cupy(environment, wheels):
    use = "-c", "import rushlight; rushlight.ones(2, device='cuda')"
    environment.install(wheels["rushlight"])
    assert "install the wheel rushlight-cuda-cupy" in environment.run(*use).stderr
    environment.install(wheels["rushlight_cuda_cupy"])
    assert "CuPy is missing" in environment.run(*use).stderr.splitlines()[-1]
    assert (environment.site / "rushlight_cuda_cupy" / "source" / "prelude.cuh").exists()


def test_the_core_wheel_is_typed_and_holds_no_device(wheels):
    names = zipfile.ZipFile(wheels["rushlight"]).namelist()
    assert {"rushlight/py.typed", "plugins_spec.py", "plugins_spec-stubs/__init__.pyi"} <= set(
        names
    )
    assert {name.partition("/")[0] for name in names if "dist-info" not in name} == {
        "rushlight",
        "plugins_spec.py",
        "plugins_spec-stubs",
    }


def test_importing_loads_no_plugin_and_no_library(run_python):
    code = """
        import sys, rushlight
        print(sorted({"llvmlite", "ml_dtypes", "pluggy", "rushlight.nn"} & set(sys.modules)))
    """
    assert run_python(code) == "[]"
