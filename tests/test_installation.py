"""The Makefile's choice of interpreter, and the process that the `ulda` script starts."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from helpers import ROOT

from ulda.runtime.versions import VERSION

REQUIRED_VERSION = (ROOT / ".python-version").read_text().strip()
FAKE_PYTHON = """#!/bin/sh
case "$1 $2" in
-c*) echo {version} ;;
"-m venv") rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; touch .venv/bin/pip ;;
"-m pip") echo {version} >> installations ;;
esac
"""


class Checkout:
    """A Makefile, and a PATH on which every interpreter is a stub."""

    def __init__(self, directory):
        self.directory = directory
        for name in ("Makefile", ".python-version", "pyproject.toml"):
            shutil.copy(ROOT / name, directory)
        (directory / "bin").mkdir()
        for name in ("cat", "cp", "make", "mkdir", "rm", "touch"):
            (directory / "bin" / name).symlink_to(shutil.which(name))
        self.add_python("bin/python3", "3.15")

    def add_script(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def add_python(self, name, version):
        return self.add_script(name, FAKE_PYTHON.format(version=version))

    def run_make(self, *arguments):
        search_path = f"{self.directory}/pyenv shims:{self.directory}/bin"
        return subprocess.run(
            ["make", "install", *arguments],
            cwd=self.directory,
            env={"PATH": search_path},
            capture_output=True,
            text=True,
        )

    def get_installations(self):
        return (self.directory / "installations").read_text().split()


@pytest.fixture
def checkout(tmp_path):
    if not shutil.which("make"):
        pytest.skip("needs make")
    return Checkout(tmp_path)


def test_make_skips_a_failing_shim_and_installs_once(checkout):
    checkout.add_script(f"pyenv shims/python{REQUIRED_VERSION}", "#!/bin/sh\nexit 127")
    checkout.add_python(f"bin/python{REQUIRED_VERSION}", REQUIRED_VERSION)
    assert [checkout.run_make().returncode for _ in range(2)] == [0, 0]
    assert checkout.get_installations() == [REQUIRED_VERSION]


def test_make_replaces_a_venv_of_another_version(checkout):
    checkout.add_python("pyenv shims/python3", REQUIRED_VERSION)
    for arguments in ([f"PYTHON={checkout.directory}/bin/python3"],) * 2 + ([],):
        assert checkout.run_make(*arguments).returncode == 0
    assert checkout.get_installations() == ["3.15", REQUIRED_VERSION]


def test_make_gets_a_missing_python_with_uv(checkout):
    python = checkout.add_python("download/python", REQUIRED_VERSION)
    checkout.add_script("bin/uv", f'#!/bin/sh\n[ "$2" = install ] || echo "{python}"')
    assert checkout.run_make().returncode == 0
    assert checkout.get_installations() == [REQUIRED_VERSION]


def test_make_explains_a_missing_python_and_keeps_the_venv(checkout):
    old_python = checkout.add_python(".venv/bin/python", "3.15")
    result = checkout.run_make()
    assert result.returncode != 0
    assert f"pyenv install {REQUIRED_VERSION}" in result.stderr
    assert old_python.exists()


def test_package_requires_the_version_that_make_uses():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={REQUIRED_VERSION}"


def run_python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_version_needs_no_package_metadata():
    result = run_python(
        "-S", "-c", "from ulda.runtime.versions import *; print(get_version('ulda'))"
    )
    assert result.stdout == run_python("-m", "ulda", "--version").stdout == f"{VERSION}\n"


def test_process_runs_exit_handlers_and_prints_nothing_after_an_error():
    result = run_python(
        "-c",
        "import atexit, sys, ulda.cli, ulda.__main__\n"
        "def main():\n"
        "    import torchvision\n"
        "    atexit.register(print, 'handler')\n"
        "    sys.exit('Error: last line')\n"
        "ulda.cli.main = main\n"
        "ulda.__main__.run_process()",
    )
    assert (result.returncode, result.stdout) == (1, "handler\n")
    assert result.stderr == "Error: last line\n"
