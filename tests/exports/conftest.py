from dataclasses import dataclass, replace

import numpy as np
import pytest

from hepmva.data.variables import Variable
from hepmva.models.model import Model
from hepmva.models.verification import get_test_vectors
from tests.exports import toys
from tests.methods.neural.deep.conftest import torch, trained  # noqa: F401

ROW_COUNT = 1500
SPECIAL_TEXTS = ('a"; } #error out\n#error out /*', "*/ ??/ \\", "--> ]]> <Weights/> &amp; 'é'\r\x00", "int")


@dataclass
class ExportCase:
    model: Model
    x: np.ndarray
    ids: np.ndarray
    expected: np.ndarray

    def assert_matches(self, actual, rows=slice(None)):
        expected = self.expected[rows]
        scale = np.nanmedian(np.abs(expected)) if self.model.task == "regression" else 1
        np.testing.assert_allclose(
            np.reshape(actual, expected.shape), expected, rtol=1e-6, atol=5e-6 * scale, err_msg=self.model.name
        )


def _insert_special_texts(case):
    variables = [
        Variable.model_construct(name=text, expr=f"{text} < 1", missing=variable.missing)
        for text, variable in zip(SPECIAL_TEXTS, case.model.input_spec.variables, strict=True)
    ]
    input_spec = case.model.input_spec.model_copy(update={"variables": tuple(variables), "cut": SPECIAL_TEXTS[1]})
    model = replace(case.model, name=SPECIAL_TEXTS[0], input_spec=input_spec, classes=SPECIAL_TEXTS[:3])
    return replace(case, model=replace(model, working_points=((SPECIAL_TEXTS[0], 0.5),)))


@pytest.fixture(scope="session")
def cases():
    cases_by_name = {}
    for name, model in toys.build_all_models(ROW_COUNT).items():
        x, ids = toys.generate_edge_cases(model, ROW_COUNT)
        cases_by_name[name] = ExportCase(
            replace(model, test_vectors=get_test_vectors(model)), x, ids, toys.predict_scores(model, x, ids)
        )
    return cases_by_name | {"special_text": _insert_special_texts(cases_by_name["bdt_classes"])}
