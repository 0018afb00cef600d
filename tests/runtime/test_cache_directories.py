import os
import sys
from pathlib import Path

import pytest

from hepmva.runtime import cache_directories

USER_DIRECTORY = f"hepmva-{os.geteuid()}"
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's files")


def make_directory(path, mode):
    path.mkdir()
    path.chmod(mode)
    return path


@pytest.mark.parametrize(
    ("parent_mode", "mode", "is_private"),
    [
        (0o755, 0o755, True),
        (0o1777, 0o700, True),
        (0o777, 0o700, False),
        (0o2775, 0o700, False),
        (0o755, 0o770, False),
        (0o755, 0o707, False),
        (0o755, 0o1777, False),
    ],
    ids=oct,
)
def test_directory_is_private_only_if_others_cannot_modify_or_replace_it(tmp_path, parent_mode, mode, is_private):
    intermediate = make_directory(make_directory(tmp_path / "parent", parent_mode) / "between", 0o700)
    assert cache_directories.is_private(make_directory(intermediate / "own", mode)) == is_private


@pytest.fixture
def cache_bases(tmp_path, monkeypatch):
    """A directory for each variable that can hold a cache, in their order of preference."""
    cache_bases = {}
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME", "TMPDIR"):
        cache_bases[name] = make_directory(tmp_path / name, 0o755)
        monkeypatch.setenv(name, str(cache_bases[name]))
    return cache_bases


def list_user_caches(tmp_path):
    return [
        str(path.relative_to(tmp_path))
        for path in cache_directories.get_kernel_directories()
        if tmp_path in path.parents
    ]


def test_group_writable_base_falls_back_to_the_next(cache_bases, tmp_path, caplog):
    for name, base in cache_bases.items():
        assert list_user_caches(tmp_path) == [f"{name}{'/.cache' * (name == 'HOME')}/{USER_DIRECTORY}"]
        base.chmod(0o775)
    assert list_user_caches(tmp_path) == []
    assert "NUMBA_CACHE_DIR is not used" in caplog.text


def test_new_directories_are_private_under_any_umask(cache_bases, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache_bases["HOME"] / "a/b"))
    before = os.umask(0)
    try:
        assert cache_directories.get_kernel_directories() == [cache_bases["HOME"] / "a/b" / USER_DIRECTORY]
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in cache_bases["HOME"].rglob("*")] == [0o700] * 3


@pytest.mark.parametrize(
    "create_entry",
    [
        lambda path: make_directory(path, 0o777),
        lambda path: path.symlink_to(make_directory(path.with_name("target"), 0o700)),
        lambda path: path.symlink_to(path.with_name("nothing")),
        Path.touch,
        pytest.param(lambda path: os.chown(make_directory(path, 0o755), 4321, 4321), marks=requires_root),
    ],
)
def test_untrusted_entry_in_tmpdir_is_not_used(cache_bases, tmp_path, monkeypatch, create_entry):
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "no home"))
    cache_bases["TMPDIR"].chmod(0o1777)
    create_entry(cache_bases["TMPDIR"] / USER_DIRECTORY)
    before = set(tmp_path.rglob("*"))
    assert list_user_caches(tmp_path) == []
    assert set(tmp_path.rglob("*")) == before


@pytest.fixture
def run_batch_job(run_program, make_unshare_prefix, copy_install, write_analysis, tmp_path):
    """Run hepmva from a read-only install, as a user without rights or an entry in /etc/passwd."""
    unprivileged_prefix = make_unshare_prefix("--user", "--map-user=54321", "--map-group=54321")
    site, job = copy_install(), write_analysis(tmp_path / "job")
    run_program("chmod", "-R", "a-w", site)

    def run_hepmva(*arguments, **variables):
        variables = {"PYTHONPATH": site, "TMPDIR": tmp_path, **variables}
        process = run_program(*unprivileged_prefix, sys.executable, "-m", "hepmva", *arguments, cwd=job, **variables)
        # Progress starts with the time of day.
        assert not [line for line in process.stderr.splitlines() if not line[:2].isdigit()], process.stderr
        assert not list(site.rglob("*.kernel"))

    return run_hepmva


@pytest.mark.slow
def test_every_command_runs_quietly_without_a_home(run_batch_job, tmp_path):
    run_batch_job("init", "signal.root", "background.root")
    run_batch_job("check", "config.yaml")
    run_batch_job("train", "config.yaml", "-o", "out", "--set", "methods=[knn, fisher]")
    run_batch_job("apply", "out", "signal.root", "-o", "scores.root", HOME=tmp_path / "gone")
    run_batch_job("cut", "out", "--signal-efficiency", "0.8")
    run_batch_job("export", "out/models/fisher.hepmva", "--to", "onnx", "-o", "fisher.onnx")
    assert list((tmp_path / "hepmva-54321").glob("*.kernel"))
    assert {path.name for path in tmp_path.iterdir()} == {"site", "job", "hepmva-54321"}

    world_writable = {
        name: make_directory(tmp_path / name, 0o777) for name in ("TMPDIR", "XDG_CACHE_HOME", "MPLCONFIGDIR")
    }
    run_batch_job("report", "out", "--style", "CMS", HOME=make_directory(tmp_path / "home", 0o555), **world_writable)
    run_batch_job("apply", "out", "signal.root", "-o", "again.root", **world_writable)
    assert not [path for base in world_writable.values() for path in base.iterdir()]


@pytest.mark.slow
def test_stale_lock_does_not_prevent_saving_the_font_cache(run_python, tmp_path):
    code = (
        "import hepmva.runtime.cache_directories as c; c.configure_matplotlib_cache(); import matplotlib.font_manager"
    )
    run_python(code, MPLCONFIGDIR=tmp_path)
    (fonts,) = (tmp_path / USER_DIRECTORY).iterdir()
    os.utime(fonts.rename(f"{fonts}.matplotlib-lock"), (0, 0))
    run_python(code, MPLCONFIGDIR=tmp_path / USER_DIRECTORY)
    assert list((tmp_path / USER_DIRECTORY).iterdir()) == [fonts]
