"""The `cluster` section of a config, and its short forms."""

import os
import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from hepmva.execution.batch.resources import Resources
from hepmva.execution.batch.site_directives import parse_site_directive
from hepmva.utils import yaml_document
from hepmva.utils.errors import InputError, make_missing_file_error, prefix_errors, suggest_name
from hepmva.utils.options import KeyPath, Options, describe_validation_errors, normalise_key
from hepmva.utils.paths import expand_user
from hepmva.utils.shorthand import convert_path_to_text

BATCH_SYSTEMS = ("htcondor", "slurm", "pbs", "lsf")
DEFAULT_JOBS = 4
MAX_WORKERS = 10_000
MAX_LOCAL_WORKERS = 1024

_JOB_KEYS = ("workers", *Resources.model_fields, "folder", "host", "interface", "ports", "worker_ports")
_KEYS: dict[str, tuple[str, ...]] = {
    "local": ("workers", "cores"),
    "address": ("address", "scheduler_file", "tls", "cores"),
    **dict.fromkeys(BATCH_SYSTEMS, _JOB_KEYS),
}
_NAME = r"\w[\w.-]{0,252}"
_ADDRESS = re.compile(rf"(?:(tcp|tls)://)?((?:{_NAME}|\[[0-9a-f:]+\]):(\d{{1,5}}))/?", re.I | re.ASCII)
_PORTS = re.compile(r"(\d{1,5})(?: *[-:] *(\d{1,5}))?")
_MAX_PORT = 65535


def parse_port_range(text: str) -> range:
    """Return the ports in `text`, which is a port or an inclusive range.

    >>> parse_port_range("8786"), parse_port_range("10000-10100")
    (range(8786, 8787), range(10000, 10101))
    """
    match = _PORTS.fullmatch(text)
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) <= _MAX_PORT:
        raise ValueError(f"expected a port or a range, such as 8786 or 10000-10100, but got {text[:80]!r}.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _normalise_ports(value: object) -> str | None:
    if value is None:
        return None
    parse_port_range(text := str(value).strip())
    return text


def _check_path(text: str | None) -> str | None:
    if text is not None and not (text.strip() and text.isprintable()):
        raise ValueError(f"expected a path, but got {text[:80]!r}.")
    return text


_Ports = Annotated[str | None, BeforeValidator(_normalise_ports, json_schema_input_type=str | int | None)]
_Path = Annotated[str, BeforeValidator(convert_path_to_text), AfterValidator(_check_path)]
_OptionalPath = Annotated[str | None, BeforeValidator(convert_path_to_text), AfterValidator(_check_path)]


class TlsOptions(Options):
    """The credentials for connecting to a running scheduler."""

    ca: _Path = Field(description="The certificate of the authority that signed the scheduler's certificate.")
    cert: _Path = Field(description="The file with your certificate.")
    key: _OptionalPath = Field(None, description="The file with its private key, unless `cert` contains it.")


def _parse_short_form(text: str) -> dict[str, Any]:
    word = text.strip().lower()
    if re.fullmatch(r"[-+]?[\d.]+", word):
        return {"workers": word}
    if ":" in word:
        return {"address": text}
    words = ["none", "local", *BATCH_SYSTEMS]
    if word not in words:
        raise ValueError(
            f"expected a number of local workers, a scheduler's address such as tcp://host:8786, or a type, "
            f"but got {text[:80]!r}. {suggest_name(word, words)}"
        )
    return {"type": word}


class ClusterOptions(Resources):
    """The Dask cluster that runs a command's tasks."""

    type: Literal["local", "address", "htcondor", "slurm", "pbs", "lsf"] = Field(
        "local", description="How the workers are started. `address` or `scheduler_file` implies `address`."
    )
    workers: int | None = Field(
        None,
        ge=1,
        le=MAX_WORKERS,
        description=f"The number of workers. By default, as many as fit the available CPUs, or {DEFAULT_JOBS} jobs.",
    )
    cores: int = Field(1, ge=1, le=4096, description="The cores that a worker uses for one task.")
    address: str | None = Field(None, description="A running Dask scheduler, such as `tcp://host:8786`.")
    scheduler_file: _OptionalPath = Field(None, description="The file that contains a running scheduler's address.")
    tls: TlsOptions | None = Field(None, description="The files `ca`, `cert` and `key`, for a `tls://` address.")
    folder: _OptionalPath = Field(
        None, description="A shared directory for the jobs' logs and keys. By default `hepmva-workers`."
    )
    host: str | None = Field(None, description="The name or address by which jobs reach this machine.")
    interface: str | None = Field(None, description="The network interface that jobs connect to, such as `ib0`.")
    ports: _Ports = Field(None, description="The port, or range of ports, that the scheduler may listen on.")
    worker_ports: _Ports = Field(None, description="The port range for workers, such as `10000-10100`.")

    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, str | Real):
            value = _parse_short_form(str(value))
        if not isinstance(value, Mapping):
            return value
        provided = {normalise_key(key): item for key, item in value.items() if item is not None}
        if "type" in provided or not provided.keys() & {"address", "scheduler_file"}:
            return value
        return {key: item for key, item in value.items() if normalise_key(key) != "type"} | {"type": "address"}

    @field_validator("address")
    @classmethod
    def _check_address(cls, text: str | None) -> str | None:
        if text is None:
            return None
        match = _ADDRESS.fullmatch(text.strip())
        if not match or not 0 < int(match[3]) <= _MAX_PORT:
            raise ValueError(f"expected tcp://host:port or tls://host:port, but got {text[:80]!r}.")
        return f"{match[1].lower()}://{match[2]}" if match[1] else match[2]

    @field_validator("host", "interface")
    @classmethod
    def _check_name(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(_NAME, text, re.ASCII):
            raise ValueError(f"expected a name of letters, digits, dots and hyphens, but got {text[:80]!r}.")
        return text

    @model_validator(mode="after")
    def _check_consistency(self) -> ClusterOptions:
        for key, value in self:
            if key not in ("type", *_KEYS[self.type]) and value not in (None, ()):
                types = ", ".join(name for name, keys in _KEYS.items() if key in keys)
                raise ValueError(
                    f"'{key}' does not apply to type {self.type}. Remove it, or set 'type' to one of: {types}."
                )
        if self.type == "address" and bool(self.address) == bool(self.scheduler_file):
            raise ValueError("a running scheduler needs either 'address' or 'scheduler_file'. Give one.")
        if self.host and self.interface:
            raise ValueError("'host' and 'interface' both say where to listen. Keep one.")
        if self.type == "local" and (self.workers or 1) > MAX_LOCAL_WORKERS:
            raise ValueError(f"one machine takes at most {MAX_LOCAL_WORKERS} workers. Use a batch system.")
        for line in self.extra:
            parse_site_directive(self.type, line)
        return self

    @model_serializer(mode="wrap")
    def _serialise_applicable_keys(self, serialize: Any) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key in ("type", *_KEYS[self.type])}


def _normalise_none(value: object) -> object:
    return None if value is False or (isinstance(value, str) and value.strip().lower() == "none") else value


OptionalCluster = Annotated[
    ClusterOptions | None, BeforeValidator(_normalise_none, json_schema_input_type=ClusterOptions | str | int | None)
]


def _validate_section(value: object, file: str = "", values: object = None) -> ClusterOptions | None:
    """Validate a section. For error locations, `values` is the parsed content of its `file`."""
    if _normalise_none(value) is None:
        return None

    def format_location(path: KeyPath) -> str:
        keys = ".".join(part for part in ("cluster", *path) if isinstance(part, str))
        return f"{file}, line {yaml_document.find_line_number(values, ('cluster', *path))}: {keys}" if file else keys

    try:
        return ClusterOptions.model_validate(value)
    except ValidationError as error:
        raise InputError(
            "\n".join(f"{format_location(path)}: {text}" for path, text in describe_validation_errors(error))
        ) from None


def _read_yaml(text: str | bytes) -> Any:
    values, duplicates = yaml_document.parse_yaml(text)
    if duplicates:
        raise InputError("\n".join(f"line {line}: {message}" for line, message in duplicates))
    return values


def _read_cluster_file(name: str) -> ClusterOptions | None:
    path = expand_user(name)
    if not path.is_file():
        raise make_missing_file_error("cluster file", path)
    with prefix_errors(name), path.open("rb") as file:
        values = _read_yaml(file.read(yaml_document.MAX_BYTES + 1))
    if not (trail := yaml_document.resolve_path(values, ("cluster",))):
        raise InputError(
            f"{name} has no 'cluster:' section. Add one, or for a scheduler's file write '{{scheduler_file: {name}}}'."
        )
    return _validate_section(values[trail[0][1]], name, values)


def parse_cluster(
    value: str | int | os.PathLike[str] | Mapping[str, Any] | ClusterOptions | None,
) -> ClusterOptions | None:
    """Parse `value`: a short form, a section as a mapping or as YAML text, or a file with a section.

    >>> parse_cluster("4").workers, parse_cluster("{type: slurm, workers: 20}").type, parse_cluster("none")
    (4, 'slurm', None)
    """
    if isinstance(value, os.PathLike):
        return _read_cluster_file(os.fspath(value))
    if type(value).__module__.startswith(("distributed.", "dask")):
        raise InputError("cluster: give the scheduler's address, as in cluster=client.scheduler.address.")
    if not isinstance(value, str):
        return _validate_section(value)
    text = value.strip()
    if text.startswith("{") or re.search(r":\s", text):
        with prefix_errors("cluster"):
            values = _read_yaml(text)
        trail = yaml_document.resolve_path(values, ("cluster",))
        return _validate_section(values[trail[0][1]] if trail else values)
    is_path = ":" not in text and re.search(r"/|\.[A-Za-z]+$", text) and len(text) < 256
    return _read_cluster_file(text) if is_path else _validate_section(text)
