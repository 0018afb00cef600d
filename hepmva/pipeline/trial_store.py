"""The persistent trials of `tune`, stored next to its output."""

import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hepmva.methods.base import Learner
from hepmva.predictors.diagnostics import Record
from hepmva.tuning.search import Trial
from hepmva.utils.errors import InputError
from hepmva.utils.files import require_writable, write_atomically


class _Journal(Record):
    """The finished trials, keyed by a fingerprint of everything that their metric depends on."""

    trials: dict[str, Trial] = {}  # noqa: RUF012
    searches: dict[str, list[Trial]] = {}  # noqa: RUF012
    """The trials of each method's latest search."""
    configs: list[str] = []  # noqa: RUF012
    """The digests of the configs that `tune` wrote, to detect one that the user has edited."""


def compute_sha256(*parts: Any) -> str:
    """Return the SHA-256 digest of the strings and buffers `parts`, which the keys of saved journals use."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part)
    return digest.hexdigest()


class TrialStore:
    """The journal of trials, which is saved after every trial.

    Args:
        output: The path of the tuned config. The journal has the suffix .trials.json.
        force: Whether to replace files that `tune` did not write.
    """

    def __init__(self, output: Path, force: bool) -> None:
        self._output, self._path = output, output.with_suffix(".trials.json")
        require_writable(output.parent)
        self._journal, self._lock = _Journal(), threading.Lock()
        try:
            if self._path.exists():
                self._journal = _Journal.model_validate_json(self._path.read_bytes())
        except ValidationError as error:
            if not force:
                raise InputError(
                    f"'{self._path}' is not a list of trials. Move it, or set the force option to replace it."
                ) from error
        is_unedited = output.is_file() and compute_sha256(output.read_bytes()) in self._journal.configs
        if output.is_dir() or (output.exists() and not is_unedited and not force):
            raise InputError(
                f"'{output}' exists, and tune did not write its contents. Choose another output file, or set the "
                "force option to replace it."
            )

    def get_or_run(self, key: str, run_trial: Callable[[], Trial]) -> Trial:
        """Return the trial stored under `key`, or call `run_trial` and store its result."""
        if key not in self._journal.trials:
            trial = run_trial()
            with self._lock:
                self._journal.trials[key] = trial
                self._save_journal()
        return self._journal.trials[key]

    def record_search(self, learner: Learner, name: str, data_digest: str, trials: list[Trial]) -> None:
        """Record `trials` as the latest search of `learner`, called `name`, on the events with `data_digest`."""
        with self._lock:
            self._journal.searches[compute_sha256(name, data_digest, learner.model_dump_json())] = trials

    def get_last_search(self, learner: Learner, name: str, data_digest: str) -> list[Trial]:
        """Return the latest recorded trials of `learner`, called `name`, on the events with `data_digest`."""
        return self._journal.searches.get(compute_sha256(name, data_digest, learner.model_dump_json()), [])

    def write_config(self, text: str) -> None:
        """Write `text` as the tuned config, and record its digest."""
        self._journal.configs.append(compute_sha256(text))
        self._save_journal()
        with write_atomically(self._output) as path:
            path.write_bytes(text.encode())

    def _save_journal(self) -> None:
        with write_atomically(self._path) as path:
            path.write_text(self._journal.model_dump_json(), encoding="utf-8")
