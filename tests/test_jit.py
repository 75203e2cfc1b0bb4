import os
import subprocess
import sys


def test_kernel_runs_when_no_cache_directory_is_writable(tmp_path):
    """Regular files block the directories, since permissions do not restrict root."""
    (tmp_path / "kernel.py").write_text("from voxfactor.jit import jit\n@jit\ndef double(value): return 2 * value\n")
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    command = [sys.executable, "-c", "from kernel import double; print(double(21), len(double.dispatcher.signatures))"]
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == "42 1\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["__pycache__", "home", "kernel.py"]


KERNELS = """
import numpy as np
from voxfactor.jit import jit

@jit
def square(value):
    return value * value

@jit
def make_singleton(value):
    if value < 0:
        raise ValueError("negative")
    array = np.empty(1)
    array[0] = np.exp(square(value))
    return array
"""

CALLER = """
import sys
from kernels import make_singleton
print("numba" in sys.modules)
try:
    make_singleton(-1.0)
except ValueError as error:
    print(make_singleton(2.0).round(3), error)
print("numba.np.polynomial" in sys.modules)
"""


def test_cached_kernel_runs_without_importing_the_compiler_rules(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    compiled, cached = (
        subprocess.check_output([sys.executable, "-c", CALLER], cwd=tmp_path, text=True).splitlines() for _ in range(2)
    )
    assert compiled == ["False", "[54.598] negative", "True"]
    assert cached == ["False", "[54.598] negative", "False"]


def test_processor_types_share_no_cache_file(tmp_path):
    """Numba updates an index without a lock, so a shared one can come to point at another type's machine code."""
    (tmp_path / "kernels.py").write_text(KERNELS)
    command, file_versions = [sys.executable, "-c", "from kernels import square; square(2.0)"], []
    for variables in ({}, {"NUMBA_CPU_NAME": "generic"}):
        subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
        file_versions.append({(path, path.read_bytes()) for path in tmp_path.glob("__pycache__/*.nb?")})
    assert file_versions[0] and file_versions[0] < file_versions[1]
