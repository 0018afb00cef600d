"""TMVA's projective likelihood."""

from hepmva.predictors.base import Predictor
from hepmva.predictors.tabulated import CurveProduct, SignalFraction
from hepmva.tmva.weights.densities import read_density
from hepmva.tmva.weights.document import get_child, make_malformed_error, make_unsupported_error
from hepmva.tmva.weights.header import Header
from hepmva.tmva.weights.transforms import wrap_with_transforms


def read_likelihood(header: Header) -> Predictor:
    """Return the predictor of the Likelihood method `header`, with the transforms that each class has."""
    header.require_task("binary")
    variable_count = len(header.variables)
    pdfs = [get_child(node, "PDF") for node in header.weights.iterfind("PDFDescriptor")]
    if len(pdfs) != 2 * variable_count:
        raise make_malformed_error("it does not hold two PDFs for each variable")
    if any(
        signal_pdf.get("InterpolMethod") == "0" != background_pdf.get("InterpolMethod")
        for signal_pdf, background_pdf in zip(pdfs[::2], pdfs[1::2], strict=True)
    ):
        raise make_unsupported_error("PDFInterpolSig=Spline0 with another PDFInterpolBkg")
    densities = []
    for offset, name in enumerate(("Signal", "Background")):
        curves = tuple(read_density(pdf, column) for column, pdf in enumerate(pdfs[offset::2]))
        class_index = header.classes.index(name) if name in header.classes else offset
        densities.append(wrap_with_transforms(header, CurveProduct(variable_count, curves), class_index))
    return SignalFraction(densities[0], densities[1], header.get_flag("TransformOutput", False))
