import subprocess
import sys

import pytest

from hepmva.config.loader import load_config
from hepmva.execution.cluster.options import ClusterOptions, parse_cluster
from hepmva.utils import yaml_document
from hepmva.utils.errors import InputError

ANALYSIS = "samples: {signal: s.root, background: b.root}\nvariables: [x]\n"
FORMS = [
    ("4", {"type": "local", "workers": 4}),
    ("Local", {"type": "local", "workers": None, "cores": 1}),
    ("SLURM", {"type": "slurm", "workers": None}),
    ("TCP://head.example:8786/", {"type": "address", "address": "tcp://head.example:8786"}),
    ("head:8786", {"type": "address", "address": "head:8786"}),
    ("tls://[::1]:8786", {"address": "tls://[::1]:8786"}),
    ("{Scheduler-File: s.json, type: }", {"type": "address", "scheduler_file": "s.json"}),
    ("{address: 'tls://h:1', tls: {ca: a, cert: b}, cores: 8}", {"type": "address", "cores": 8}),
    ("{type: htcondor, workers: 20, memory: 4 GB, time: 2h}", {"mebibytes": 4096, "seconds": 7200}),
    ("{type: lsf, ports: 8786, worker_ports: '10000:10100'}", {"ports": "8786"}),
]


def load_section(text, directory):
    (directory / "c.yaml").write_text(f"{ANALYSIS}cluster: {text}\n")
    return load_config(directory / "c.yaml")


@pytest.mark.parametrize(("text", "expected"), FORMS)
def test_form_is_equivalent_as_option_config_section_and_dump(text, expected, tmp_path):
    cluster = parse_cluster(text)
    assert {key: getattr(cluster, key) for key in expected} == expected
    assert load_section(text, tmp_path).config.cluster == cluster
    assert parse_cluster(str(tmp_path / "c.yaml")) == parse_cluster(tmp_path / "c.yaml") == cluster
    assert parse_cluster(yaml_document.dump_yaml(cluster.model_dump(mode="json"))) == cluster
    assert parse_cluster(cluster) == cluster


@pytest.mark.parametrize("text", ["none", "None", "false", "null", ""])
def test_none_is_no_cluster(text, tmp_path):
    loaded = load_section(text, tmp_path)
    assert not loaded.problems
    assert loaded.config.cluster is None
    assert parse_cluster(tmp_path / "c.yaml") is None


def test_python_values_and_yaml_without_braces():
    assert parse_cluster(None) is parse_cluster(" NONE ") is None
    assert parse_cluster(3) == parse_cluster("workers: 3") == parse_cluster("cluster: 3") == ClusterOptions(workers=3)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "workers: it should be greater than or equal to 1"),
        ("2.5", "workers: expected an integer"),
        (True, "expected a number of local workers"),
        ("", "expected a number of local workers"),
        ([2], "expected keys with values"),
        (5000, "at most 1024 workers"),
        ("condor", "Did you mean 'htcondor'"),
        ("tcp://host", "expected tcp://host:port"),
        ("tcp://host:70000", "expected tcp://host:port"),
        ("http://host:8787", "expected tcp://host:port"),
        ("{type: slurm, worker: 2}", "Did you mean 'workers'"),
        ("{type: slurm", "not valid YAML"),
        ("{workers: 1, workers: 2}", "duplicate key"),
        ("{workers: 2, queue: long}", "'queue' does not apply to type local.*htcondor, slurm, pbs, lsf"),
        ("{address: 'h:1', workers: 2}", "'workers' does not apply to type address"),
        ("{type: slurm, address: 'h:1'}", "'address' does not apply to type slurm"),
        ("{type: address}", "either 'address' or 'scheduler_file'"),
        ("{type: slurm, host: a, interface: b}", "Keep one"),
        ("{type: slurm, ports: 9-8}", "ports: expected a port or a range"),
        ("{type: slurm, memory: 4}", "memory: expected a size with its unit"),
        ({"type": "slurm", "queue": "a\nb"}, "queue: expected a name"),
        ({"type": "slurm", "interface": "a; b"}, "interface: expected a name"),
        ({"type": "slurm", "folder": "a\nb"}, "folder: expected a path"),
        ("missing.yaml", "there is no cluster file"),
        ("x" * 5000 + ".yaml", "expected a number of local workers"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_value_is_reported(value, message):
    with pytest.raises(InputError, match=message):
        parse_cluster(value)


def test_errors_in_file_include_line_number(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("# site\nCluster:\n  type: slurm\n  time: soon\n")
    with pytest.raises(InputError, match=r"c\.yaml, line 4: cluster\.time: expected a time"):
        parse_cluster(path)
    path.write_text(ANALYSIS)
    with pytest.raises(InputError, match="has no 'cluster:' section"):
        parse_cluster(path)


@pytest.mark.parametrize(
    ("system", "lines"),
    [
        ("slurm", ["--account=atlas", "#SBATCH -C 'el9&avx2'", "--exclusive", '--comment "two words"']),
        ("slurm", ["--gres=gpu:1", "-A atlas"]),
        ("pbs", ["#PBS -A atlas", "-l place=free", "-W group_list=atlas"]),
        ("lsf", ['-R "rusage[mem=4000] select[type==any]"', "-x"]),
        ("htcondor", ['+AccountingGroup = "group_u.cms"', 'MY.WantOS="el9"', "request_disk = 5GB"]),
        ("htcondor", ['requirements = (OpSysAndVer =?= "AlmaLinux9")', '+DESIRED_Sites = "T2_CH_CERN"']),
    ],
)
def test_common_site_directives_are_accepted(system, lines):
    assert parse_cluster({"type": system, "extra": "\n".join(lines)}).extra == tuple(lines)


@pytest.mark.parametrize(
    ("system", "line"),
    [
        ("slurm", "--qos=a\necho hello"),
        ("slurm", "--qos=a\recho hello"),
        ("slurm", "--qos=a --output=notes.txt"),
        ("slurm", "--qos --output=notes.txt"),
        ("slurm", "--export=ALL,BASH_ENV=setup.sh"),
        ("slurm", "--wrap=hostname"),
        ("slurm", "--comment=$(hostname)"),
        ("pbs", "-S /bin/csh"),
        ("pbs", "-W stagein=a@b:c"),
        ("pbs", "-l prologue=setup.sh"),
        ("lsf", "-E hostname"),
        ("lsf", "-x hostname"),
        ("lsf", "-P atlas hostname"),
        ("htcondor", "include command : hostname"),
        ("htcondor", "universe = local"),
        ("htcondor", "Executable = /bin/hostname"),
        ("htcondor", "queue 100"),
        ("htcondor", '+PreCmd = "setup.sh"'),
        ("htcondor", "my.jobuniverse = 12"),
        ("htcondor", '+UserLog = "notes.txt"'),
        ("htcondor", '+Note = "$ENV(HOME)"'),
        ("htcondor", "+Note = 1 \\"),
        ("htcondor", "+Note @=end"),
    ],
)
def test_directives_that_execute_or_write_are_rejected(system, line):
    with pytest.raises(InputError, match=r"one setting a line|where, when and on whose account"):
        parse_cluster({"type": system, "extra": line})


def test_parsing_section_does_not_import_dask():
    code = "import sys, hepmva.execution.executors; sys.exit(bool({'dask', 'distributed'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
