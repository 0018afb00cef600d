"""The learning tasks and their class names."""

from typing import Literal

type Task = Literal["binary", "multiclass", "regression"]

TASK_DESCRIPTIONS: dict[Task, str] = {
    "binary": "signal against background",
    "multiclass": "multiclass classification",
    "regression": "regression",
}
BINARY_CLASSES = ("background", "signal")
MAX_CLASSES = 50
