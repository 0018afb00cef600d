import os

import pytest

from hepmva.utils.errors import InputError
from hepmva.utils.files import refuse_overwriting, remove_partials, write_atomically


def test_failed_atomic_write_keeps_the_old_file_and_leaves_no_temporary(tmp_path):
    path = tmp_path / "scores.txt"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), write_atomically(path) as temporary:
        temporary.write_text("new")
        raise ZeroDivisionError
    assert {entry.name: entry.read_text() for entry in tmp_path.iterdir()} == {"scores.txt": "old"}


def test_only_older_temporaries_of_the_written_files_are_removed(tmp_path):
    for name, timestamp in {".a.root.01.partial": 10, ".a.root.02.partial": 30, ".b.root.03.partial": 10}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (timestamp, timestamp))
    remove_partials({tmp_path / "a.root": 20})
    assert {entry.name for entry in tmp_path.iterdir()} == {".a.root.02.partial", ".b.root.03.partial"}


@pytest.mark.parametrize(
    ("output", "force", "message"),
    [
        ("link", True, "is an input, which hepmva never overwrites"),
        ("other", False, "'force' option"),
        (".", True, "is a directory"),
        ("other/nested", True, "not a writable directory"),
    ],
)
def test_unsafe_output_is_rejected_without_naming_a_flag(tmp_path, output, force, message):
    for name in ("input", "other"):
        (tmp_path / name).touch()
    (tmp_path / "link").hardlink_to(tmp_path / "input")
    with pytest.raises(InputError, match=message) as error:
        refuse_overwriting([tmp_path / output], [tmp_path / "input"], "an input", force)
    assert " -" not in str(error.value)
