import pytest
import yaml

from hepmva.execution.batch.resources import Resources, find_grid_proxy
from hepmva.utils import yaml_document
from hepmva.utils.errors import InputError, collect_warnings
from hepmva.utils.options import validate_options


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [("4GB", 4096), ("4 GiB", 4096), ("4g", 4096), ("4000M", 4000), ("1.5 Gi", 1536), ("1T", 2**20), ("1k", 1)],
)
def test_memory_formats_are_parsed(text, mebibytes):
    assert Resources(memory=text).mebibytes == mebibytes


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *(("2h", 120), ("90m", 90), ("1.5 Hours", 90), ("1h30min", 90), ("2 days", 2880), ("600s", 10)),
        *(("02:00:00", 120), ("48:30:00", 2910), ("1-00:00:00", 1440)),
    ],
)
def test_time_formats_are_parsed(text, minutes):
    assert Resources(time=text).seconds == 60 * minutes


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("memory", value) for value in (4000, "4000", "0GB", "-1GB", "4 cows", True, "9" * 400 + "G")),
        *(("time", value) for value in (60, "2:00", "0h", "", "1:99:00", "soon")),
        *(("queue", value) for value in ("a b", 'a"', "a\n", "$(x)")),
        ("cores", 0),
    ],
)
def test_invalid_or_ambiguous_value_is_rejected(key, value):
    with pytest.raises(InputError, match=f"^here: {key}: "):
        validate_options(Resources, {key: value}, "here")


def test_sexagesimal_yaml_time_is_not_read_as_number():
    assert Resources(**yaml_document.parse_yaml("time: 2:00:00")[0]).seconds == 7200
    with pytest.raises(InputError, match="but got '7200'"):
        validate_options(Resources, yaml.safe_load("time: 2:00:00"), "here")


def test_extra_is_split_into_lines():
    assert Resources(extra="--qos=a\n\n --nice \r\n").extra == ("--qos=a", "--nice")


@pytest.mark.parametrize(
    ("hours", "is_used", "expected"), [(12, True, None), (1, True, "expires in 60 minutes"), (-1, False, "has expired")]
)
def test_proxy_expiry_is_checked(make_proxy, hours, is_used, expected):
    path = make_proxy(hours)
    with collect_warnings() as messages:
        assert find_grid_proxy(seconds=7200) == (path if is_used else None)
    assert [expected in message for message in messages] == ([True] if expected else [])


def test_missing_proxy_is_omitted(make_proxy):
    make_proxy().unlink()
    with pytest.warns(UserWarning, match="cannot be read"):
        assert find_grid_proxy() is None
