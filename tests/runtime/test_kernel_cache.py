import os
import platform
import subprocess
import sys

import pytest

KERNELS = """
from hepmva.runtime.jit import kernel
from hepmva.probe_callee import scaled

@kernel
def total(values):
    result = 0.0
    for value in values:
        result += scaled(value)
    return result
"""
CALLEE = """
from hepmva.runtime.jit import subroutine

@subroutine
def scaled(value):
    return 2 * value
"""
# Prints each type's result, and then how many were compiled. It starts when its input closes.
JOB = """
import sys
import numpy as np
from hepmva.probe import total
print(file=sys.stderr, flush=True)
sys.stdin.read()
print(*(total(np.arange(100).astype(kind)) for kind in sys.argv[1:]), total.stats.cache_misses.total())
"""
TYPES = ("f4", "f8", "i4", "u2")
GENERIC_PROCESSOR = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}


class Install:
    """A copy of hepmva with one more kernel."""

    def __init__(self, site):
        self.site, self.cache = site, site / "hepmva/__pycache__"
        (site / "hepmva/probe.py").write_text(KERNELS)
        (site / "hepmva/probe_callee.py").write_text(CALLEE)

    def start_job(self, types=("f8",), prelude="", **variables):
        return subprocess.Popen(
            [sys.executable, "-B", "-c", prelude + JOB, *types],
            cwd=self.site,
            env={"TMPDIR": str(self.site.parent), "HOME": "/nonexistent", "OMP_NUM_THREADS": "1", **variables},
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )

    def count_compilations(self, job=None, expected=9900, **options):
        """Check a job's results, and return the number of kernels that it compiled."""
        output, errors = (job or self.start_job(**options)).communicate(timeout=300)
        assert not errors.strip()
        *results, misses = output.split()
        assert set(map(float, results)) == {expected}
        return int(misses)


@pytest.fixture
def install(copy_install):
    return Install(copy_install())


@pytest.mark.slow
def test_concurrent_jobs_on_two_processor_types_share_a_cache(install):
    processors = [{}, GENERIC_PROCESSOR]
    jobs = [install.start_job([TYPES[number // 4]], **processors[number % 2]) for number in range(16)]
    for job in jobs:
        job.stderr.readline()
    for job in jobs:
        job.stdin.close()
        job.stdin = None
    assert sum(map(install.count_compilations, jobs)) >= 8
    assert [install.count_compilations(types=TYPES, **processor) for processor in processors] == [0, 0]
    assert len(list(install.cache.glob("*total-*"))) == 8


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
@pytest.mark.slow
def test_code_for_other_processor_features_is_not_loaded(install):
    assert install.count_compilations(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="+sse3") == 1
    assert install.count_compilations(**GENERIC_PROCESSOR) == 1


@pytest.mark.slow
def test_corrupt_misnamed_and_world_writable_files_are_recompiled(install):
    types = (*TYPES, "i8")
    install.count_compilations(types=types)
    truncated, flipped, empty, replaced, world_writable = install.cache.glob("*.kernel")
    truncated.write_bytes(truncated.read_bytes()[:-100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 4] ^= 1
    flipped.write_bytes(content)
    empty.write_bytes(b"")
    replaced.write_bytes(world_writable.read_bytes())
    world_writable.chmod(0o666)
    assert install.count_compilations(types=types) == 5
    assert install.count_compilations(types=types) == 0


def test_failed_cache_write_leaves_no_file_and_raises_no_error(install):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert install.count_compilations(prelude=limit_file_size) == 1
    assert not list(install.cache.glob("*total-*"))


@pytest.mark.slow
def test_change_to_a_callee_in_another_module_invalidates_the_cache(install):
    install.count_compilations()
    (install.site / "hepmva/probe_callee.py").write_text(CALLEE.replace("2 *", "3 *"))
    assert install.count_compilations(expected=14850) == 1


@pytest.mark.slow
def test_cache_is_used_after_a_move_to_a_read_only_directory(install, run_program):
    install.count_compilations()
    install.site = install.site.rename(install.site.with_name("moved"))
    for path in install.site.rglob("*"):
        os.utime(path, (1, 1))
        if os.geteuid() == 0:
            os.chown(path, 4321, 4321)
    run_program("chmod", "-R", "a-w", install.site)
    assert install.count_compilations(types=("f8", "f4")) == 1
    assert len(list(install.site.parent.glob("hepmva-*/*.kernel"))) == 1


@pytest.mark.slow
def test_a_group_writable_install_is_neither_read_nor_written(install, run_program):
    install.count_compilations()
    run_program("chmod", "g+w", install.cache, install.cache.parent)
    assert install.count_compilations() == 1
    assert len(list(install.site.parent.glob("hepmva-*/*.kernel"))) == 1


@pytest.mark.slow
def test_user_kernels_keep_numbas_own_cache(install):
    (install.site / "mine.py").write_text("import numba\n@numba.njit(cache=True)\ndef one():\n    return 1\n")
    prelude = "import os; was = dict(os.environ); import hepmva.probe, mine; mine.one(); assert os.environ == was"
    install.count_compilations(prelude=prelude)
    assert sorted(path.suffix for path in (install.site / "__pycache__").iterdir()) == [".nbc", ".nbi"]
