"""Finished fits, stored in the results directory under a fingerprint of their events, options and code.

Computing a fingerprint requires the events, which `hepmva submit` does not read. Each fit therefore also writes a
completion marker (`.receipt`), named by the config and the file signatures. Markers determine only which jobs are
submitted, never which fits are reused.
"""

import json
import time
import zipfile
from pathlib import Path

from hepmva.methods.base import FitResult
from hepmva.models.serialization import ARCHIVE_ERRORS, decode_form, encode_form, read_array, write_archive
from hepmva.pipeline.outputs.directory import STATE_DIRECTORY
from hepmva.pipeline.training.fit_tasks import FoldResult
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.utils.arrays import Array
from hepmva.utils.errors import warn
from hepmva.utils.files import remove_if_older, write_atomically
from hepmva.utils.fingerprints import get_code_fingerprint

_INDEX_NAME = "fit.json"
_GATHERED_NAME = "gathered.txt"
_CODE_DIGITS = 8


class FitStore:
    """The stored fits of one results directory.

    Args:
        results_directory: The results directory.
        fresh: Whether to ignore the fits that are already stored.
    """

    def __init__(self, results_directory: Path, fresh: bool = False) -> None:
        self._directory, self._fresh = results_directory / STATE_DIRECTORY / "tasks", fresh
        self._open_time = time.time()
        self._used_names: set[str] = set()
        self._code_prefix = get_code_fingerprint()[:_CODE_DIGITS]

    def _register_file(self, name: str) -> Path:
        self._used_names.add(name)
        return self._directory / name

    def _get_file_name(self, fingerprint: str) -> str:
        return f"{self._code_prefix}-{fingerprint}.fit"

    def _read_gathered_names(self) -> set[str]:
        """Return the names of the files that the last successful run used."""
        try:
            return set((self._directory / _GATHERED_NAME).read_text("ascii").split())
        except OSError, ValueError:
            return set()

    def warn_about_other_versions(self) -> None:
        """Warn if there are ungathered fits from a different hepmva version, which will be trained again."""
        names = {path.name for path in self._directory.glob("*.fit")} - self._read_gathered_names()
        if foreign_count := sum(not name.startswith(self._code_prefix) for name in names):
            warn(
                f"{foreign_count} fits in '{self._directory}' come from another version of hepmva's source, and "
                "are not used. To gather them, run the hepmva that made them. Otherwise, delete that directory."
            )

    def load(self, fingerprint: str) -> FoldResult | None:
        """Return the result stored under `fingerprint`, or None if it is missing or corrupt."""
        if self._fresh:
            return None
        try:
            with zipfile.ZipFile(self._register_file(self._get_file_name(fingerprint))) as archive:
                index = json.loads(archive.read(_INDEX_NAME))
                arrays = [read_array(archive, array_index) for array_index in range(index["arrays"])]
            predictor, *rest = decode_form(index["parts"], arrays)
            return FoldResult(FitResult(predictor, Diagnostics.model_validate(index["diagnostics"])), *rest)
        except ARCHIVE_ERRORS:
            return None

    def save(self, fingerprint: str, result: FoldResult) -> None:
        """Store `result` under `fingerprint`."""
        arrays: list[Array] = []
        fit, *rest = vars(result).values()
        parts = encode_form((fit.predictor, *rest), arrays)
        index = {"parts": parts, "diagnostics": fit.diagnostics.model_dump(), "arrays": len(arrays)}
        with write_atomically(self._register_file(self._get_file_name(fingerprint))) as partial:
            write_archive(partial, _INDEX_NAME, index, arrays)

    def write_completion_marker(self, marker_name: str, fingerprint: str | None) -> None:
        """Mark the task `marker_name` as complete. `fingerprint` names its fit, and is None for a skipped task."""
        with write_atomically(self._register_file(f"{marker_name}.receipt")) as partial:
            partial.write_text(fingerprint or "", encoding="ascii")

    def has_completion_marker(self, marker_name: str) -> bool:
        """Return whether the task `marker_name` is complete, and its fit is still stored."""
        try:
            fingerprint = (self._directory / f"{marker_name}.receipt").read_text("ascii")
        except OSError, ValueError:
            return False
        return not self._fresh and (not fingerprint or (self._directory / self._get_file_name(fingerprint)).is_file())

    def remove_outdated(self) -> None:
        """Delete the fits that the previous successful run used and this one did not.

        Fits that no run has gathered are kept, because they may be the shards of another run.
        """
        outdated = self._read_gathered_names() - self._used_names
        for path in self._directory.glob("*"):
            if path.name in outdated or path.suffix == ".partial":
                remove_if_older(path, self._open_time)
        with write_atomically(self._directory / _GATHERED_NAME) as partial:
            partial.write_text("\n".join(sorted(self._used_names)), encoding="ascii")
