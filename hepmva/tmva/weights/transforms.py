"""TMVA's variable transforms, as steps that round to float32 wherever TMVA does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from hepmva.predictors.base import Chain, Predictor, Step
from hepmva.predictors.responses import Rescaled
from hepmva.predictors.tabulated import Cumulative
from hepmva.predictors.transforms import Affine, Scale
from hepmva.tmva.weights.densities import read_curve
from hepmva.tmva.weights.document import (
    get_attribute,
    get_child,
    make_malformed_error,
    make_unsupported_error,
    read_integer,
    read_number,
    read_numbers,
    sort_by_index,
    to_float32,
)
from hepmva.tmva.weights.header import DeclaredVariable, Header
from hepmva.utils.arrays import Array, Floats

_MAX_TRANSFORMS = 32

_ALL_CLASSES = -1


@dataclass(frozen=True, eq=False)
class _Transform:
    """One <Transform>, as it acts on either the variables or the targets."""

    node: Element
    size: int
    """The number of variables, targets and spectators that it was fitted to."""
    slots: list[int]
    """The indices, among those, of the quantities that this instance transforms."""
    columns: list[int]
    """The indices of the same quantities among the `width` input columns."""
    width: int
    class_index: int

    @property
    def name(self) -> str:
        return get_attribute(self.node, "Name")

    def select_class_node(self, nodes: Sequence[Element]) -> Element:
        """Return the node of `class_index`. `nodes` has one for each class, then one for all classes."""
        if not nodes:
            raise make_malformed_error(f"its {self.name} transform has no parameters")
        return nodes[min(self.class_index, len(nodes) - 1)]

    def build_scale(self, centre: Array | float, factor: Array | float) -> Step:
        centres, factors = np.zeros(self.width), np.ones(self.width)
        centres[self.columns], factors[self.columns] = centre, factor
        return Scale(centres, factors)

    def build_affine(self, centre: Floats | float, matrix: Floats) -> Step:
        if len(self.slots) < self.size:
            raise make_unsupported_error(f"a {self.name} transform that mixes in targets or spectators")
        centres, embedded = np.zeros(self.width), np.eye(self.width)
        centres[self.columns], embedded[np.ix_(self.columns, self.columns)] = centre, matrix
        return Affine(centres, embedded)

    def read_matrix(self, tag: str) -> Floats:
        return read_numbers(self.select_class_node(self.node.findall(tag)), self.size**2).reshape(self.size, self.size)


def _read_ranges(transform: _Transform) -> tuple[Array, Floats]:
    """Return each column's minimum, and the factor that scales its range to the length 2."""
    if transform.node.get("UseOffsetOrNot") == "NoOffset":
        raise make_unsupported_error("a Normalize transform with NoOffset")
    nodes = transform.select_class_node(transform.node.findall("Class")).findall("*/*")
    if len(nodes) != transform.size:
        raise make_malformed_error("its Normalize transform does not have a range for each input")
    low, high = (to_float32([read_number(nodes[slot], end) for slot in transform.slots]) for end in ("Min", "Max"))
    if not (high > low).all():
        raise make_unsupported_error("a Normalize transform of a constant, for which TMVA gives NaN,")
    return low, 2.0 * (1 / (high - low)).astype(np.float64)


def _read_normalize(transform: _Transform) -> list[Step]:
    # One step for each rounding, or a tree could send an event that lies on a cut the other way.
    low, factor = _read_ranges(transform)
    return [transform.build_scale(low, 1), transform.build_scale(0, factor), transform.build_scale(1, 1)]


def _read_inverse_normalize(transform: _Transform) -> list[Step]:
    low, factor = _read_ranges(transform)
    return [transform.build_scale(-1, 1), transform.build_scale(0, 1 / factor), transform.build_scale(-low, 1)]


def _read_decorrelation(transform: _Transform) -> list[Step]:
    return [transform.build_affine(0, transform.read_matrix("Matrix").T)]


def _read_pca(transform: _Transform) -> list[Step]:
    means = read_numbers(transform.select_class_node(transform.node.findall("Statistics")), transform.size)
    return [transform.build_affine(means, transform.read_matrix("Eigenvectors"))]


def _read_gauss(transform: _Transform, inverse: bool = False) -> list[Step]:
    nodes = sort_by_index(transform.node.findall("Variable"), "VarIndex", transform.size)
    curves = tuple(
        read_curve(get_child(transform.select_class_node(list(nodes[slot])), "PDF"), column)
        for slot, column in zip(transform.slots, transform.columns, strict=True)
    )
    return [Cumulative(transform.width, curves, transform.node.get("FlatOrGauss") != "Flat", inverse)]


_Readers = dict[str, Callable[[_Transform], list[Step]]]
_FORWARD_READERS: _Readers = {
    "Normalize": _read_normalize,
    "Decorrelation": _read_decorrelation,
    "PCA": _read_pca,
    "Gauss": _read_gauss,
}
_INVERSE_READERS: _Readers = {"Normalize": _read_inverse_normalize, "Gauss": partial(_read_gauss, inverse=True)}


def _find_index(node: Element, quantities: Sequence[DeclaredVariable]) -> int:
    for index, quantity in enumerate(quantities):
        if quantity.label == get_attribute(node, "Label") or quantity.expression == get_attribute(node, "Expression"):
            return index
    raise make_malformed_error(f"a transform takes '{get_attribute(node, 'Label')}', which it does not list")


def _read_selection(header: Header, node: Element) -> list[tuple[str, int]]:
    """Return the kind and the index of each quantity that a transform selects."""
    if node.find("Selection") is None:
        targets = read_integer(node, "NTargets", range(len(header.targets) + 1)) if "NTargets" in node.attrib else 0
        variables = [("Variable", index) for index in range(len(header.variables))]
        return variables + [("Target", index) for index in range(targets)]
    kinds = {"Variable": header.variables, "Target": header.targets, "Spectator": header.spectators}
    inputs, outputs = (
        [
            (get_attribute(element, "Type"), _find_index(element, kinds.get(get_attribute(element, "Type"), ())))
            for element in node.iterfind(path)
        ]
        for path in ("Selection/Input/Input", "Selection/Output/Output")
    )
    if not inputs:
        raise make_malformed_error("a transform has no inputs")
    if outputs not in ([], inputs) or len(set(inputs)) < len(inputs):
        raise make_unsupported_error(f"a {get_attribute(node, 'Name')} transform that reorders or repeats variables")
    return inputs


def _read_transforms(header: Header, kind: str, width: int, class_index: int) -> list[_Transform]:
    """Return the transforms that act on quantities of this `kind`, in order."""
    nodes = header.node.findall("Transformations/Transform")
    if len(nodes) > _MAX_TRANSFORMS:
        raise make_unsupported_error(f"a chain of more than {_MAX_TRANSFORMS} transforms")
    transforms = []
    for node in nodes:
        selection = _read_selection(header, node)
        slot_columns = {slot: column for slot, (slot_kind, column) in enumerate(selection) if slot_kind == kind}
        if slot_columns:
            columns = list(slot_columns.values())
            transforms.append(_Transform(node, len(selection), list(slot_columns), columns, width, class_index))
    return transforms


def get_first_transform_columns(header: Header) -> list[int] | None:
    """Return the variable indices that the first transform of `header` selects, or None without transforms."""
    node = header.node.find("Transformations/Transform")
    if node is None:
        return None
    return [column for kind, column in _read_selection(header, node) if kind == "Variable"]


def _read_variable_steps(header: Header, width: int, class_index: int) -> tuple[Step, ...]:
    if header.get_flag("Normalise", False):
        raise make_unsupported_error("the option Normalise of TMVA 3")
    steps = []
    for transform in _read_transforms(header, "Variable", width, class_index):
        if transform.name not in _FORWARD_READERS:
            raise make_unsupported_error(f"the transform {transform.name}")
        steps += _FORWARD_READERS[transform.name](transform)
    return tuple(steps)


def _read_target_steps(header: Header) -> tuple[Step, ...]:
    transforms = _read_transforms(header, "Target", header.output_count, _ALL_CLASSES)
    if not transforms:
        return ()
    # TMVA inverts only the first, which is correct only if the others repeat the same normalisation.
    first, *others = transforms
    is_invertible = all(
        transform.name == first.name == "Normalize" and transform.columns == first.columns for transform in others
    )
    if first.name not in _INVERSE_READERS or not is_invertible:
        raise make_unsupported_error(
            f"a target transformed by {' and then '.join(transform.name for transform in transforms)}"
        )
    return tuple(_INVERSE_READERS[first.name](first))


def wrap_with_transforms(header: Header, predictor: Predictor, class_index: int = _ALL_CLASSES) -> Predictor:
    """Apply a method's variable transforms before a predictor, and invert its target transform after it.

    Args:
        header: The method.
        predictor: A predictor whose first inputs are the method's variables.
        class_index: The class whose transform parameters are used, by default those of all classes together.

    Returns:
        The wrapped predictor.
    """
    if steps := _read_variable_steps(header, predictor.input_count, class_index):
        predictor = Chain(steps, predictor)
    return Rescaled(predictor, _read_target_steps(header)) if header.task == "regression" else predictor
