"""The registry of the TMVA methods whose weight files can be read."""

from collections.abc import Callable

from hepmva.predictors.base import Predictor
from hepmva.tmva.weights.document import make_unsupported_error
from hepmva.tmva.weights.forests import read_bdt
from hepmva.tmva.weights.header import Header
from hepmva.tmva.weights.likelihood import read_likelihood
from hepmva.tmva.weights.networks import read_fisher, read_ld, read_mlp
from hepmva.tmva.weights.transforms import wrap_with_transforms

_READERS: dict[str, Callable[[Header], Predictor]] = {
    "BDT": lambda header: wrap_with_transforms(header, read_bdt(header)),
    "MLP": lambda header: wrap_with_transforms(header, read_mlp(header)),
    "Fisher": lambda header: wrap_with_transforms(header, read_fisher(header)),
    "LD": lambda header: wrap_with_transforms(header, read_ld(header)),
    "Likelihood": read_likelihood,
}


def read_method(header: Header) -> Predictor:
    """Return the predictor of the method that `header` describes, including its transforms."""
    if header.method not in _READERS:
        known = f"hepmva reads {', '.join(_READERS)}, and a Category of those."
        raise make_unsupported_error(f"the method {header.method}", f"{known} Evaluate it with TMVA::Reader.")
    return _READERS[header.method](header)
