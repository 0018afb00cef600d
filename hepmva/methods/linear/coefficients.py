"""A linear method's coefficients, in the variables' own units, for the report."""

from hepmva.data.training_set import TrainingSet
from hepmva.predictors.diagnostics import Coefficients
from hepmva.predictors.network import DenseNetwork
from hepmva.predictors.transforms import Impute
from hepmva.utils.arrays import Floats


def tabulate_coefficients(
    network: DenseNetwork, impute: Impute, data: TrainingSet, spread: Floats
) -> tuple[Coefficients, ...]:
    """Convert a linear function to records for the report.

    Args:
        network: A network with no hidden layer.
        impute: The step that precedes it.
        data: The training events, for the names of the variables and classes.
        spread: The standard deviation of each input of the network.

    Returns:
        One record for each output.
    """
    flags = (f"{data.names[column]} is missing" for column in impute.flagged)
    terms = (*data.names, *flags)
    outputs = data.classes if data.task == "multiclass" else ("",)
    return tuple(
        Coefficients(
            output=output,
            intercept=float(intercept),
            terms=terms,
            values=values.tolist(),
            standardised=(values * spread).tolist(),
        )
        for output, intercept, values in zip(outputs, network.biases[0], network.weights[0].T, strict=True)
    )
