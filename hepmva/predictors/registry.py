"""The registry of the forms that a model file may name. A new form must be listed here."""

from hepmva.predictors.base import Chain, Form, Select
from hepmva.predictors.combination import Combination
from hepmva.predictors.deep.encoders import ImageEncoder, SequenceEncoder, SetEncoder
from hepmva.predictors.deep.network import DeepNetwork
from hepmva.predictors.deep.operations import Layer
from hepmva.predictors.histograms import BinAxis, HistogramProduct, HistogramTable
from hepmva.predictors.network import DenseNetwork
from hepmva.predictors.onnx_graph import OnnxGraph
from hepmva.predictors.quadratic import Quadratic
from hepmva.predictors.quantile_map import QuantileMap
from hepmva.predictors.radial import RadialSum
from hepmva.predictors.references import KernelDensity, MetricSpace, NeighbourMean, Neighbours, References
from hepmva.predictors.responses import CentralMean, Guarded, Mapped, Rescaled, RoundedLinear, Router
from hepmva.predictors.tabulated import Cumulative, CurveProduct, SignalFraction, TabulatedFunction
from hepmva.predictors.transforms import Affine, Impute, Lookup, MaskZeros, Polynomial, Scale
from hepmva.predictors.trees import TreeEnsemble

_FORM_CLASSES: tuple[type[Form], ...] = (
    *(Affine, Impute, Lookup, MaskZeros, Polynomial, Scale, Select),
    *(Chain, Combination, CentralMean, Guarded, Mapped, QuantileMap, Rescaled, Router),
    *(Quadratic, RadialSum, RoundedLinear, TreeEnsemble),
    *(BinAxis, HistogramTable, HistogramProduct, Cumulative, TabulatedFunction, CurveProduct, SignalFraction),
    *(KernelDensity, NeighbourMean, Neighbours, References, MetricSpace),
    *(OnnxGraph, DenseNetwork, DeepNetwork, ImageEncoder, Layer, SequenceEncoder, SetEncoder),
)
FORMS = {form_class.form: form_class for form_class in _FORM_CLASSES}
