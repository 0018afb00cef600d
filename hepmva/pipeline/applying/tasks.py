"""The task of `apply`: score one file.

The title of an output tree contains a fingerprint of the models, the options and the input's file signature. It is
written atomically with the scores, so a later run uses it to identify completed files.
"""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hepmva.io import Source
from hepmva.io.root.tree_writer import TreeWriter, open_tree_writer, read_object_titles
from hepmva.loading.inputs import InputFile
from hepmva.pipeline.applying.scorer import Scorer
from hepmva.utils.errors import InputError
from hepmva.utils.fingerprints import compute_fingerprint, get_code_fingerprint
from hepmva.utils.progress import Progress

_TITLE_PREFIX = "hepmva scores "


@dataclass(frozen=True)
class Applier:
    """The picklable task that applies a `Scorer` to one input file."""

    scorer: Scorer
    marker_file: Path | None = None
    """A file in the output directory, by which a worker verifies that it shares that file system."""

    @cached_property
    def _fingerprint(self) -> str:
        return compute_fingerprint(get_code_fingerprint(), self.scorer)

    def _format_title(self, source: Source) -> str:
        return _TITLE_PREFIX + compute_fingerprint(self._fingerprint, source.file_signature)

    def has_written(self, item: InputFile, path: Path) -> bool:
        """Return whether `path` contains the scores of `item`.

        Raises:
            InputError: `path` contains scores from a different input, model, options or hepmva version.
        """
        titles = read_object_titles(path) if path.is_file() else []
        if not any(title.startswith(_TITLE_PREFIX) for title in titles):
            return False
        with item.open() as source:
            if titles != [self._format_title(source)]:
                raise InputError(
                    f"'{path}' exists, but its input, the models, the options or hepmva have changed since "
                    "it was written. Delete it to score that input again, or set the force option to replace "
                    "all outputs."
                )
        return True

    def write_file(self, item: InputFile, path: Path, progress: Progress) -> float:
        """Write the scores of `item` to `path`, reporting to `progress`, and return the start time."""
        start_time = time.time()
        if self.marker_file and not self.marker_file.exists():
            raise InputError(
                f"a worker cannot access the directory '{path.parent}'. Choose an output directory on a shared "
                "file system, or write a single file."
            )
        with item.open() as source, open_tree_writer(path, self._format_title(source)) as tree:
            self.scorer.write(source, tree, progress)
        return start_time

    def extend(self, item: InputFile, tree: TreeWriter, progress: Progress) -> TreeWriter:
        """Append the scores of `item` to `tree`, reporting to `progress`, and return `tree`."""
        with item.open() as source:
            self.scorer.write(source, tree, progress)
        return tree
