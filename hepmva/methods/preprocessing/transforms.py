"""The `transform` option: its syntax, and the fit of each type."""

import itertools
import math
from abc import abstractmethod
from typing import Annotated, Any, Literal, override

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny

from hepmva.methods.preprocessing import moments, step_fitting
from hepmva.predictors.base import Step
from hepmva.predictors.transforms import Affine, Polynomial
from hepmva.utils.arrays import Floats, Matrix
from hepmva.utils.errors import InputError, prefix_errors, suggest_name
from hepmva.utils.options import Options, as_list

_MAX_POLYNOMIAL_TERMS = 2000
_GAUSSIAN_SCORES = np.linspace(-4.5, 4.5, 91)


class Transform(Options):
    """The options of one transform of the input variables."""

    type: str

    @abstractmethod
    def fit(self, x: Matrix, weight: Floats) -> tuple[tuple[Step, ...], Matrix]:
        """Fit to `x` with `weight`, and return the fitted steps and the transformed `x`."""


class Standardise(Transform):
    """Mean 0 and variance 1."""

    type: Literal["standardise"] = "standardise"

    @override
    def fit(self, x: Matrix, weight: Floats) -> tuple[tuple[Step, ...], Matrix]:
        scale = step_fitting.fit_scale(x, weight)
        return (scale,), scale.apply(x)


class Gaussianise(Transform):
    """A unit normal distribution for each variable."""

    type: Literal["gaussianise"] = "gaussianise"

    @override
    def fit(self, x: Matrix, weight: Floats) -> tuple[tuple[Step, ...], Matrix]:
        lookup = step_fitting.fit_gaussianisation(x, weight, _GAUSSIAN_SCORES)
        return (lookup,), lookup.apply(x)


class _Rotation(Transform):
    @abstractmethod
    def _compute_matrix(self, covariance: Floats) -> Floats: ...

    @override
    def fit(self, x: Matrix, weight: Floats) -> tuple[tuple[Step, ...], Matrix]:
        impute = step_fitting.fit_imputation(x, weight)
        x = impute.apply(x)
        centre = moments.compute_mean(x, weight)
        affine = Affine(centre, self._compute_matrix(moments.compute_covariance(x, weight, centre)))
        return (impute, affine), affine.apply(x)


class Decorrelate(_Rotation):
    """Unit variances and no linear correlations."""

    type: Literal["decorrelate"] = "decorrelate"
    standardise: bool = Field(True, description="`false` rotates in the variables' own units, as TMVA does.")

    @override
    def _compute_matrix(self, covariance: Floats) -> Floats:
        whitening = moments.compute_whitening(covariance)
        if self.standardise:
            return whitening
        # Any whitening's left polar factor is the symmetric inverse root of the covariance.
        axes, scales, _ = np.linalg.svd(whitening)
        return np.asarray((axes * scales) @ axes.T)


class PCA(_Rotation):
    """The principal components of the standardised variables, largest first."""

    type: Literal["pca"] = "pca"
    components: int | None = Field(None, ge=1, description="How many components to keep. Default: all.")

    @override
    def _compute_matrix(self, covariance: Floats) -> Floats:
        if self.components and self.components > len(covariance):
            raise InputError(
                f"{self.components} components were asked of {len(covariance)} variables. "
                f"Ask for at most {len(covariance)}."
            )
        scale, variances, axes = moments.compute_principal_axes(covariance)
        # An empty component would hold rounding noise, which a later method could magnify.
        return np.ascontiguousarray((scale[:, None] * axes * (variances > 0))[:, : self.components])


class Products(Transform):
    """The standardised variables and all their products up to a degree."""

    type: Literal["polynomial"] = "polynomial"
    degree: int = Field(2, ge=1, le=10, description="The maximum number of factors in a product.")

    @override
    def fit(self, x: Matrix, weight: Floats) -> tuple[tuple[Step, ...], Matrix]:
        variable_count = x.shape[1]
        if (count := math.comb(variable_count + self.degree, self.degree) - 1) > _MAX_POLYNOMIAL_TERMS:
            raise InputError(
                f"degree {self.degree} in {variable_count} variables makes {count:,} terms, and the limit is "
                f"{_MAX_POLYNOMIAL_TERMS:,}. Lower the degree, or put {{pca: N}} before it."
            )
        scale = step_fitting.fit_scale(x, weight)
        x = scale.apply(x)
        impute = step_fitting.fit_imputation(x, weight)
        terms = [
            term
            for degree in range(1, self.degree + 1)
            for term in itertools.combinations_with_replacement(range(variable_count), degree)
        ]
        terms += [(flag,) for flag in range(variable_count, impute.output_count)]
        padded = np.array([term + (-1,) * (self.degree - len(term)) for term in terms], np.int64)
        polynomial = Polynomial(impute.output_count, padded)
        return (scale, impute, polynomial), polynomial.apply(impute.apply(x))


_TRANSFORM_TYPES: dict[str, type[Transform]] = {
    kind.model_fields["type"].default: kind for kind in (Standardise, Decorrelate, PCA, Gaussianise, Products)
}


def _parse_transform(item: object) -> Transform:
    """Read `pca`, `{pca: 3}`, `{pca: {components: 3}}` or `{type: pca, components: 3}`."""
    if isinstance(item, Transform):
        return item
    if not isinstance(item, dict):
        type_name, options = item, None
    elif "type" in item:
        type_name, options = item["type"], item
    elif len(item) == 1:
        ((type_name, options),) = item.items()
    else:
        raise ValueError("give each transform its own list item, as in [gaussianise, {pca: 3}]")
    if not isinstance(type_name, str):
        raise ValueError(f"expected the name of a transform: {', '.join(_TRANSFORM_TYPES)}")
    name = type_name.strip().lower().replace("ize", "ise")
    if name not in _TRANSFORM_TYPES:
        raise ValueError(f"'{type_name}' is not a known transform. {suggest_name(type_name, _TRANSFORM_TYPES)}")
    if options is not None and not isinstance(options, dict):
        fields = [field for field in _TRANSFORM_TYPES[name].model_fields if field != "type"]
        if not fields:
            raise ValueError(f"{name} takes no options. Write just its name")
        options = {fields[0]: options}
    return _TRANSFORM_TYPES[name].model_validate((options or {}) | {"type": name})


def _split_transforms(value: object) -> object:
    """Return a list. A string may name several transforms, separated by commas as in TMVA's VarTransform."""
    return as_list(value.split(",") if isinstance(value, str) else value)


type _TransformSpec = str | dict[str, Any]

type Transforms = Annotated[
    tuple[Annotated[SerializeAsAny[Transform], BeforeValidator(_parse_transform)], ...],
    Field(max_length=20),
    BeforeValidator(_split_transforms, json_schema_input_type=_TransformSpec | list[_TransformSpec] | None),
]


def fit_transforms(transforms: Transforms, x: Matrix, weight: Floats) -> tuple[tuple[Step, ...], Matrix]:
    """Fit each transform to the output of the previous one.

    Args:
        transforms: The transforms, in order.
        x: The variables.
        weight: The event weights.

    Returns:
        All fitted steps, and the transformed `x`.
    """
    steps: tuple[Step, ...] = ()
    for transform in transforms:
        with prefix_errors(f"transform {transform.type}"):
            new_steps, x = transform.fit(x, weight)
        steps += new_steps
    return steps, x
