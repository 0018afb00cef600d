import pickle

import pytest

from hepmva.io import Location, find_files, redact_url
from hepmva.utils.errors import InputError


@pytest.fixture
def base(tmp_path):
    directory = tmp_path / "run[1]"
    (directory / "sub").mkdir(parents=True)
    for name in ["b.root", "a.root", "x[1].dat", "12:30.dat", "sub/c.root", "sub/d e#1.root"]:
        (directory / name).touch()
    return directory


def find_relative_paths(base, *patterns, tree=None):
    return [str(location).removeprefix(f"{base}/") for location in find_files(patterns, base, tree)]


def test_paths_globs_and_trees(base, monkeypatch):
    monkeypatch.setenv("HOME", str(base))
    monkeypatch.setenv("NTUPLES", "sub")
    assert find_relative_paths(base, "*.root") == ["a.root", "b.root"]
    assert find_relative_paths(base, "**/[ac].root:dir/t", "b.root", tree="u") == [
        "a.root:dir/t",
        "sub/c.root:dir/t",
        "b.root:u",
    ]
    assert find_relative_paths(base, "x[1].dat", "12:30.dat") == ["x[1].dat", "12:30.dat"]
    assert find_files(["12:30.dat:t"], base) == [Location(f"{base}/12:30.dat", "t")]
    assert find_relative_paths(base, "~/a.root", "$NTUPLES/c.root", "sub/../b.root") == [
        "a.root",
        "sub/c.root",
        "b.root",
    ]
    assert find_relative_paths(base, f"file://{base}/a.root:t", "a.root:u") == ["a.root:t", "a.root:u"]


@pytest.mark.parametrize("tree", [None, "Events", "dir/t;2"])
@pytest.mark.parametrize(
    "url",
    [
        "root://host:1094//store/a.root",
        "root://one//root://two:1094//a.root",
        "https://me:secret@host:8443/a.root?token=a:1b",
        "https://host/a.root.1",
        "root://host//a.root?authz=zteos64:" + "MDAw" * 50,
        "https://host/12:30/a.root",
        "https://host:8443/download/a",
        "https://host/a.parquet",
    ],
)
def test_location_round_trips_through_text(tmp_path, url, tree):
    location = Location(url, tree)
    assert find_files([str(location)], tmp_path) == [location] == [pickle.loads(pickle.dumps(location))]
    assert location.is_remote
    assert location.name in ("a", "a.root", "a.root.1", "a.parquet")


def test_nested_file_lists_are_expanded(base):
    (base / "sub" / "more.LIST").write_text("../b.root")
    lines = ["\ufeff# ttbar", "", " c.root:t  # good", '"d e#1.root"', "more.LIST", "https://host/z.root", ""]
    (base / "sub" / "files.txt").write_bytes("\r\n".join(lines).encode())
    expected = ["sub/c.root:t", "sub/d e#1.root:u", "b.root:u", "https://host/z.root:u"]
    assert find_relative_paths(base, "sub/files.txt", tree="u") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.root\nbb.root", r"line 2.*Did you mean 'b\.root'"),
        (b"# nothing", "lists no files"),
        (b"files.txt", "lists itself"),
        ("a.root".encode("utf-16"), "UTF-8"),
        (b"a.root\na.root", "twice"),
    ],
)
def test_invalid_file_list_is_rejected(base, content, message):
    (base / "files.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        find_relative_paths(base, "files.txt")


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["A.root:t"], r"A\.root does not exist. Did you mean 'a\.root'"),
        (["sub/c*.rot"], r"No file matches.*Did you mean 'c\.root'"),
        (["subb/c.root"], "no directory 'subb'. Did you mean 'sub'"),
        (["sub"], "is a directory"),
        (["$HEPMVA_UNSET/a.root"], "environment variable HEPMVA_UNSET"),
        ([" "], "not a file name"),
        (["x" * 5000], "does not exist"),
        (["a.root", "*.root"], "twice"),
        (["a.root:t", "link:t;1"], "twice"),
        (["a.root", "a.root:t"], "twice"),
    ],
)
def test_invalid_pattern_is_rejected(base, patterns, message):
    (base / "link").symlink_to("a.root")
    with pytest.raises(InputError, match=message):
        find_files(patterns, base)


def test_credentials_are_redacted_from_any_text():
    text = "failed: 'https://me:p@ss@host/a.root?X-Sig=abc&b=c' and root://host//b.root?authz=xyz too"
    assert redact_url(text) == "failed: 'https://host/a.root' and root://host//b.root too"
    assert redact_url("/data/what?.root") == "/data/what?.root"
