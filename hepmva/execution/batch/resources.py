"""The resource requests and the grid proxy of a batch job."""

import base64
import math
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import Field, ValidationInfo, field_validator

from hepmva.utils.errors import warn
from hepmva.utils.options import Options, as_list

_NUMBER = r"(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})"
_SIZE = re.compile(rf"{_NUMBER}\s*([kmgt])(?:i?b?)")
_MEBIBYTES = {"k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,4}):([0-5]\d):([0-5]\d)")
_DURATION = re.compile(
    rf"(?:{_NUMBER} *d(?:ays?)?)? *(?:{_NUMBER} *h(?:(?:ou)?rs?)?)? *"
    rf"(?:{_NUMBER} *m(?:in(?:ute)?s?)?)? *(?:{_NUMBER} *s(?:ec(?:ond)?s?)?)?"
)
_SECONDS_PER_UNIT = (86400, 3600, 60, 1)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)")
# RFC 5280's Validity in DER: a sequence of two UTCTimes, of which the second is the end.
_VALIDITY = re.compile(rb"\x30\x1e\x17\x0d\d{12}Z\x17\x0d(\d{12})Z")


def _parse_mebibytes(text: str) -> int:
    """Parse a size into MiB. As in Slurm and HTCondor, GB means GiB.

    >>> _parse_mebibytes("4GB"), _parse_mebibytes("4 GiB"), _parse_mebibytes("4000M")
    (4096, 4096, 4000)
    """
    size = _SIZE.fullmatch(text.strip().lower())
    if not size or not float(size[1]):
        raise ValueError(f"expected a size with its unit, such as 4GB or 4000M, but got '{text[:80]}'.")
    return math.ceil(float(size[1]) * _MEBIBYTES[size[2]])


def _parse_seconds(text: str) -> int:
    """Parse a duration, rejecting `120` and `2:00`, which schedulers and YAML parsers interpret differently.

    >>> _parse_seconds("1h 30m"), _parse_seconds("02:00:00"), _parse_seconds("1-00:00:00")
    (5400, 7200, 86400)
    """
    normalised = " ".join(text.lower().split())
    duration = _CLOCK.fullmatch(normalised) or _DURATION.fullmatch(normalised)
    seconds = (
        sum(float(n or 0) * unit for n, unit in zip(duration.groups(), _SECONDS_PER_UNIT, strict=True))
        if duration
        else 0
    )
    if not seconds:
        raise ValueError(f"expected a time such as 2h, 90m, '02:00:00' or 1-00:00:00, but got '{text[:80]}'.")
    return math.ceil(seconds)


class Resources(Options):
    """The resources that each batch job requests."""

    cores: int = Field(1, ge=1, le=4096, description="The cores of each job.")
    memory: str | None = Field(None, description="The memory of each job, such as 4GB or 4000M.")
    time: str | None = Field(None, description="The time limit of each job, such as 2h, 90m or 1-00:00:00.")
    queue: str | None = Field(None, description="The queue, partition or job flavour.")
    extra: tuple[str, ...] = Field((), description="Lines that the site needs in each job file.")

    @field_validator("memory", "time", "queue", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return str(value) if isinstance(value, int | float) else value

    @field_validator("memory", "time")
    @classmethod
    def _check_quantity(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is not None:
            (_parse_mebibytes if info.field_name == "memory" else _parse_seconds)(value)
        return value

    @field_validator("queue")
    @classmethod
    def _check_queue(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[\w.,@+/:-]+", value):
            raise ValueError(f"expected a name without spaces or quotes, but got {value[:80]!r}.")
        return value

    @field_validator("extra", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _split_lines(cls, value: object) -> list[object]:
        lines: list[object] = []
        for item in as_list(value):
            lines += filter(None, map(str.strip, item.splitlines())) if isinstance(item, str) else [item]
        return lines

    @property
    def mebibytes(self) -> int | None:
        """The requested memory in MiB, if any."""
        return None if self.memory is None else _parse_mebibytes(self.memory)

    @property
    def seconds(self) -> int | None:
        """The requested time limit in seconds, if any."""
        return None if self.time is None else _parse_seconds(self.time)


def _read_remaining_lifetime(proxy: Path) -> timedelta:
    """Return the remaining lifetime of the proxy's own certificate, or the maximum if it has no expiry date."""
    certificate = _CERTIFICATE.search(proxy.read_bytes())
    expiry = certificate and _VALIDITY.search(base64.b64decode(certificate[1] + b"=="))
    if not expiry:
        return timedelta.max
    return datetime.strptime(expiry[1].decode(), "%y%m%d%H%M%S").replace(tzinfo=UTC) - datetime.now(UTC)


def find_grid_proxy(seconds: int | None = None) -> Path | None:
    """Return the grid proxy for jobs that last `seconds`, or None if there is no usable one.

    The proxy is the file in X509_USER_PROXY, or the default output of voms-proxy-init in /tmp. An unusable proxy
    causes only a warning, because jobs that read local files do not need it.
    """
    configured_path = os.environ.get("X509_USER_PROXY")
    proxy = Path(configured_path or f"/tmp/x509up_u{os.getuid()}").absolute()
    if not configured_path and not (proxy.is_file() and proxy.stat().st_uid == os.getuid()):
        return None
    remedy = "If they read files from the grid, run voms-proxy-init first."
    try:
        remaining_seconds = _read_remaining_lifetime(proxy).total_seconds()
    except (OSError, ValueError) as error:
        warn(f"the grid proxy '{proxy}' cannot be read ({error}), so the jobs get none. {remedy}")
        return None
    if remaining_seconds <= 0:
        warn(f"the grid proxy '{proxy}' has expired, so the jobs get none. {remedy}")
        return None
    if remaining_seconds < (seconds or 3600):
        warn(
            f"the grid proxy '{proxy}' expires in {remaining_seconds / 60:.0f} minutes, "
            f"before the jobs may end. {remedy}"
        )
    return proxy
