"""Where HTCondor's job files go at CERN. The paths in /eos are never created."""

from pathlib import Path

import pytest

from hepmva.execution.batch.htcondor import HTCondor
from hepmva.execution.batch.slurm import Slurm
from hepmva.utils.errors import InputError

ON_EOS = Path("/eos/user/a/alice/results/jobs")


@pytest.fixture(autouse=True)
def standard_schedd(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.delenv("_myschedd_POOL", raising=False)


def test_job_files_move_from_eos_to_the_home_directory(tmp_path):
    directory = HTCondor().get_job_directory(ON_EOS)
    assert directory.parent == tmp_path / ".local/state/hepmva/jobs"
    assert HTCondor().get_job_directory(ON_EOS.with_name("other")) != directory
    (tmp_path / "link").symlink_to(ON_EOS.parent)
    assert HTCondor().get_job_directory(tmp_path / "link/jobs") == directory


def test_other_directories_and_slurm_are_unaffected(tmp_path):
    for path in (tmp_path / "eos/jobs", Path("/eosx/jobs")):
        assert HTCondor().get_job_directory(path) == path
    assert Slurm().get_job_directory(ON_EOS) == ON_EOS


def test_home_directory_on_eos_requires_state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/eos/user/a/alice")
    with pytest.raises(InputError, match="Set XDG_STATE_HOME"):
        HTCondor().get_job_directory(ON_EOS)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert HTCondor().get_job_directory(ON_EOS).is_relative_to(tmp_path)


def test_eossubmit_schedds_accept_only_eos(tmp_path, monkeypatch):
    monkeypatch.setenv("_myschedd_POOL", "eossubmit")
    assert HTCondor().get_job_directory(ON_EOS) == ON_EOS
    with pytest.raises(InputError, match="module unload"):
        HTCondor().get_job_directory(tmp_path)
