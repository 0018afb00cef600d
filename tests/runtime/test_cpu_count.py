import os

import pytest

from hepmva.runtime import cpu_count

requires_two_cores = pytest.mark.skipif(cpu_count.get_available_cpu_count() < 2, reason="needs two cores")
PRINT_THREAD_COUNT = "from hepmva.runtime import threads; print(threads.get_thread_count())"


@requires_two_cores
@pytest.mark.parametrize(
    "variable",
    [
        "SLURM_CPUS_PER_TASK",
        "SLURM_CPUS_ON_NODE",
        "OMP_NUM_THREADS",
        "OMP_THREAD_LIMIT",
        "PYTHON_CPU_COUNT",
        "NCPUS",
        "PBS_NUM_PPN",
        "LSB_DJOB_NUMPROC",
        "NSLOTS",
        "ATHENA_CORE_NUMBER",
        "ATHENA_PROC_NUMBER",
        "DIRAC_JOB_PROCESSORS",
    ],
)
def test_minimum_scheduler_count_applies(run_python, variable):
    assert run_python(PRINT_THREAD_COUNT, **{"SLURM_CPUS_ON_NODE": 128, variable: 1}) == ["1"]


@pytest.mark.parametrize("value", ["", " ", "0", "-1", "two", "1.5", "4(x2)", "²", "9" * 5000, ",2"])
def test_invalid_count_is_ignored(value):
    assert cpu_count.get_scheduler_cpu_counts({"NSLOTS": value, "NCPUS": " 3 "}) == [3]


def test_htcondor_machine_ad_limits_a_job_that_overrides_variables(tmp_path):
    (tmp_path / "ad").write_text('DetectedCpus = 128\nCpusUsage = 0.5\nCpus = 2\nName = "slot1_3"\n')
    assert (
        min(cpu_count.get_scheduler_cpu_counts({"_CONDOR_MACHINE_AD": str(tmp_path / "ad"), "OMP_NUM_THREADS": "16"}))
        == 2
    )
    assert cpu_count.get_scheduler_cpu_counts({"_CONDOR_MACHINE_AD": str(tmp_path / "gone")}) == []


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_affinity_applies_unless_a_limit_is_set(run_python):
    pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    code = f"{pinned}\n{PRINT_THREAD_COUNT}\nwith threads.limit_threads(3): print(threads.get_thread_count())"
    assert run_python(code, OMP_NUM_THREADS=64) == ["1", "3"]


def make_cgroup_v1_files(quota):
    return {"cpu.cfs_quota_us": f"{quota}\n", "cpu.cfs_period_us": "100000\n"}


def make_cgroup_v2_files(quota):
    return {"cpu.max": f"{quota} 100000\n"}


@pytest.mark.parametrize(
    ("memberships", "kind", "root", "groups", "expected"),
    [
        ("0::/a/b", "cgroup2", "/", {"a": make_cgroup_v2_files(300000), "a/b": make_cgroup_v2_files("max")}, [3]),
        ("0::/a/b", "cgroup2", "/", {"a": make_cgroup_v2_files(800000), "a/b": make_cgroup_v2_files(250000)}, [2, 8]),
        ("0::/a", "cgroup2", "/", {"a": make_cgroup_v2_files("max"), "b": make_cgroup_v2_files(100000)}, []),
        ("0::/", "cgroup2", "/", {"": make_cgroup_v2_files(50000)}, [1]),
        ("0::/a:b", "cgroup2", "/", {"a:b": make_cgroup_v2_files(200000)}, [2]),
        ("0::/a", "cgroup2", "/", {"a": {"cpu.max": "1 0"}}, []),
        (
            "4:cpu,cpuacct:/a/b",
            "cgroup",
            "/",
            {"a": make_cgroup_v1_files(400000), "a/b": make_cgroup_v1_files(-1)},
            [4],
        ),
        ("4:cpuacct,cpu:/docker/1/job", "cgroup", "/docker/1", {"job": make_cgroup_v1_files(200000)}, [2]),
        ("4:cpu:/elsewhere", "cgroup", "/docker/1", {"": make_cgroup_v1_files(200000)}, []),
        (
            "3:cpuset:/b\n2:cpu:/a\n0::/b",
            "cgroup",
            "/",
            {"a": make_cgroup_v1_files(500000), "b": make_cgroup_v1_files(1)},
            [5],
        ),
    ],
)
def test_quotas_of_ancestor_cgroups_are_read(tmp_path, memberships, kind, root, groups, expected):
    for group, files in groups.items():
        (tmp_path / "control groups" / group).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / "control groups" / group / name).write_text(text)
    (tmp_path / "cgroup").write_text(f"{memberships}\n")
    (tmp_path / "mountinfo").write_text(
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"30 22 0:26 {root} {tmp_path}/control\\040groups rw,nosuid shared:4 - {kind} cgroup rw\n"
    )
    assert list(cpu_count.read_cgroup_quotas(tmp_path)) == expected


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert list(cpu_count.read_cgroup_quotas(tmp_path)) == []


# Runs WORK, and prints the fraction of CPU time used by other threads, and the sizes of BLAS's pools.
MEASUREMENT_SCRIPT = """
import sys, time, threadpoolctl
def pools():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
SETUP
own, total = time.thread_time(), time.process_time()
WORK
print(1 - (time.thread_time() - own) / (time.process_time() - total), min(pools()), max(pools()))
"""


def measure_thread_usage(run_python, setup, work, **variables):
    *_, other_thread_fraction, min_pool_size, max_pool_size = run_python(
        MEASUREMENT_SCRIPT.replace("SETUP", setup).replace("WORK", work), **variables
    )
    return float(other_thread_fraction), int(min_pool_size), int(max_pool_size)


@requires_two_cores
@pytest.mark.parametrize(
    ("options", "variables"), [([], {"SLURM_CPUS_ON_NODE": 1}), (["--threads", "1"], {"OMP_NUM_THREADS": 64})]
)
@pytest.mark.slow
def test_command_limited_to_one_core_uses_one_thread(run_python, write_analysis, tmp_path, options, variables):
    arguments = ["hepmva", "train", "config.yaml", "--set", "methods=[bdt, mlp]", *options]
    setup = f"import contextlib, hepmva.cli; sys.argv = {arguments}"
    work = "with contextlib.suppress(SystemExit): hepmva.cli.run()\nimport scipy.linalg"
    other_thread_fraction, _, max_pool_size = measure_thread_usage(
        run_python, setup, work, cwd=write_analysis(tmp_path), TMPDIR=tmp_path, **variables
    )
    assert (tmp_path / "results/config/report.html").is_file()
    assert other_thread_fraction < 0.01
    assert max_pool_size == 1


@pytest.mark.slow
@requires_two_cores
def test_estimator_respects_the_slot_and_restores_blas_threads(run_python):
    setup = (
        "import numpy as np; from hepmva.methods import MLP\n"
        "x = np.random.default_rng(0).normal(size=(50_000, 30)); model = MLP(hidden=[256, 256], epochs=1)\n"
        "model.fit(x[:500], x[:500, 0] > 0); time.sleep(0.5)"  # BLAS's threads spin a while after they start.
    )
    work = "model.fit(x[:5000], x[:5000, 0] > 0).predict_proba(x)"
    other_thread_fraction, min_pool_size, _ = measure_thread_usage(run_python, setup, work, NSLOTS=1)
    assert other_thread_fraction < 0.01
    assert min_pool_size > 1
    assert measure_thread_usage(run_python, setup, work)[0] > 0.2
