"""TMVA's boosted decision trees."""

import sys
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

import numpy as np

from hepmva.predictors.base import Chain, Predictor
from hepmva.predictors.responses import CentralMean, Mapped
from hepmva.predictors.transforms import Affine, Polynomial
from hepmva.predictors.trees import TreeEnsemble
from hepmva.tmva.weights.document import (
    get_child,
    make_malformed_error,
    make_unsupported_error,
    read_integer,
    read_number,
    to_float32,
)
from hepmva.tmva.weights.header import Header
from hepmva.utils.arrays import Array, Floats, Ints

_MAX_FISHER_CUTS = 20_000

_BOOST_TYPES = ("AdaBoost", "RealAdaBoost", "AdaCost", "Bagging", "RegBoost", "AdaBoostR2", "Grad")
_FLOAT32_MAX = float(np.finfo(np.float32).max)
# A leaf that outweighs any forest, so that the response saturates at ±1.
_SATURATING_LEAF_VALUE = 1e30
# The preselection cuts on one variable, and the response beyond each. Later ones override earlier ones.
_PRESELECTIONS = (("LowBkg", -1), ("LowSig", 1), ("HighBkg", -1), ("HighSig", 1))


@dataclass
class _ForestBuilder:
    """Accumulates nodes in TreeEnsemble's layout. An event goes right if x[variable] >= cut."""

    variable_count: int
    sizes: list[int] = field(default_factory=list)
    rows: list[tuple[int, int, float, float]] = field(default_factory=list)
    """Each node's left child, variable, cut and value."""
    fisher_cuts: list[list[float]] = field(default_factory=list)
    """The coefficients of each Fisher cut, intercept last. Each becomes an extra variable that is cut at 0."""

    def add_tree(self, root: Element, leaf: str) -> None:
        nodes = [root]
        for node in nodes:
            # Pruning keeps the child elements, so only nType identifies a leaf.
            if read_integer(node, "nType"):
                self.rows.append((0, 0, 0.0, _read_leaf_value(node, leaf)))
                continue
            children = {child.get("pos"): child for child in node}
            if len(node) != 2 or children.keys() != {"l", "r"}:
                raise make_malformed_error("a <Node> that cuts does not have a left and a right child")
            self.rows.append((len(nodes), *self._read_cut(node), 0.0))
            nodes += [children[position] for position in ("lr" if read_integer(node, "cType", range(2)) else "rl")]
        self.sizes.append(len(nodes))

    def _read_cut(self, node: Element) -> tuple[int, float]:
        if node.get("NCoef", "0") == "0":
            return read_integer(node, "IVar", range(self.variable_count)), read_number(node, "Cut", finite=False)
        if len(self.fisher_cuts) == _MAX_FISHER_CUTS:
            raise make_unsupported_error(f"UseFisherCuts with more than {_MAX_FISHER_CUTS:,} such cuts")
        count = read_integer(node, "NCoef", range(self.variable_count + 1, self.variable_count + 2))
        coefficients = [read_number(node, f"fC{index}") for index in range(count)]
        coefficients[-1] -= float(to_float32(read_number(node, "Cut")))
        self.fisher_cuts.append(coefficients)
        return self.variable_count + len(self.fisher_cuts) - 1, _get_next_float32(0.0)

    def add_preselection(self, weights: Element) -> None:
        """Append a tree that chains the preselection cuts, so that the first one triggered sets the response."""
        start = pass_index = len(self.rows)
        self.rows.append((0, 0, 0.0, 0.0))
        for variable in reversed(range(self.variable_count)):
            for kind, response in reversed(_PRESELECTIONS):
                name = f"Preselection{kind}Var{variable}"
                if not read_integer(weights, name, range(2)):
                    continue
                cut, is_low = read_number(weights, f"{name}Value"), kind.startswith("Low")
                bound = _get_next_float32(np.nextafter(cut, -np.inf) if is_low else cut)
                self.rows[pass_index] = (len(self.rows) - start, variable, bound, 0.0)
                pass_index = len(self.rows) + is_low
                children = [(0, 0, 0.0, 0.0), (0, 0, 0.0, response * _SATURATING_LEAF_VALUE)]
                self.rows += reversed(children) if is_low else children
        self.sizes.append(len(self.rows) - start)

    def build_predictor(self, factors: Floats, output: Ints, baseline: Floats) -> Predictor:
        """Return the predictor in which tree t adds `factors[t]` times its leaf value to the output `output[t]`."""
        left, variable, cut, value = np.array(self.rows).T
        below_cut = np.nextafter(to_float32(cut), np.float32(-np.inf))
        trees = TreeEnsemble(
            variables=self.variable_count + len(self.fisher_cuts),
            baseline=baseline,
            sizes=np.array(self.sizes, np.int32),
            output=output.astype(np.int32),
            left=left.astype(np.int32),
            variable=variable.astype(np.int32),
            threshold=np.nan_to_num(below_cut, nan=_FLOAT32_MAX),
            missing_right=np.zeros(len(left), np.bool_),
            value=to_float32(value) * np.repeat(factors, self.sizes),
        )
        if not self.fisher_cuts:
            return trees
        with_one = Polynomial(self.variable_count, np.append(np.arange(self.variable_count), -1)[:, None])
        matrix = np.hstack((np.eye(self.variable_count + 1, self.variable_count), np.transpose(self.fisher_cuts)))
        return Chain((with_one, Affine(np.zeros(len(matrix)), matrix)), trees)


def _get_next_float32(value: float) -> float:
    """Return the smallest float32 that is greater than `value`."""
    nearest = to_float32(value)
    return float(nearest if float(nearest) > value else np.nextafter(nearest, np.float32(np.inf)))


def _read_leaf_value(node: Element, leaf: str) -> float:
    if leaf == "purity" and leaf not in node.attrib:
        signal, background = to_float32([read_number(node, "nS"), read_number(node, "nB")])
        return float(signal / (signal + background))
    return read_number(node, leaf)


def _select_leaf_attribute(header: Header, is_vote: bool) -> str:
    """Return the name of the XML attribute that holds a leaf's value."""
    weights = header.weights
    holds_responses = read_integer(weights, "TreeType" if "TreeType" in weights.attrib else "AnalysisType") == 1
    # Some files converted from TMVA 3 call their trees regression trees, but hold only votes.
    if is_vote and header.get_flag("UseYesNoLeaf", True):
        return "res" if holds_responses and "res" in get_child(weights, "*/Node").attrib else "nType"
    return "res" if holds_responses else "purity"


def _normalise_weights(boost_weights: Floats) -> Floats:
    total = boost_weights.sum()
    return boost_weights / total if total > sys.float_info.epsilon else np.zeros_like(boost_weights)


def read_bdt(header: Header) -> Predictor:
    """Return the predictor of the BDT that `header` describes, without its transforms."""
    boost = header.get_choice("BoostType", _BOOST_TYPES, "AdaBoost")
    trees = header.weights.findall("BinaryTree")
    if not trees:
        raise make_malformed_error("it holds no trees")
    leaf = _select_leaf_attribute(header, is_vote=header.task == "binary" and boost != "Grad")
    builder = _ForestBuilder(len(header.variables))
    for tree in trees:
        builder.add_tree(get_child(tree, "Node"), leaf)
    if header.task == "multiclass":
        classes = len(header.classes)
        sums = builder.build_predictor(np.ones(len(trees)), np.arange(len(trees)) % classes, np.zeros(classes))
        return Mapped(sums, "softmax")
    boost_weights = np.array([read_number(tree, "boostWeight") for tree in trees])
    if header.task == "regression":
        return _build_regressor(header, builder, boost, boost_weights)
    return _build_classifier(header, builder, boost, boost_weights)


def _build_weighted_sum(builder: _ForestBuilder, factors: Array, baseline: float = 0.0) -> Predictor:
    return builder.build_predictor(factors, np.zeros(len(factors), np.int32), np.array([baseline]))


def _build_regressor(header: Header, builder: _ForestBuilder, boost: str, boost_weights: Floats) -> Predictor:
    count = len(boost_weights)
    if header.output_count > 1:
        raise make_unsupported_error("BDT with several targets")
    if boost == "Grad":
        return _build_weighted_sum(builder, np.ones(count), boost_weights[0])
    if boost == "AdaBoostR2":
        return CentralMean(builder.build_predictor(np.ones(count), np.arange(count), np.zeros(count)), boost_weights)
    return _build_weighted_sum(builder, _normalise_weights(boost_weights))


def _build_classifier(header: Header, builder: _ForestBuilder, boost: str, boost_weights: Floats) -> Predictor:
    factors = np.ones(len(boost_weights)) if boost == "Grad" else _normalise_weights(boost_weights)
    preselects = header.get_flag("DoPreselection", False)
    if preselects:
        if (factors < 0).any():
            raise make_unsupported_error("DoPreselection with negative boost weights")
        builder.add_preselection(header.weights)
        factors = np.append(factors, 1.0)
    total = _build_weighted_sum(builder, factors)
    if boost == "Grad":
        return Mapped(total, "tanh")
    return Mapped(total, "clip") if preselects else total
