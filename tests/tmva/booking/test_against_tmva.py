import pytest

from hepmva.tmva.booking import Booking
from hepmva.tmva.booking.learner import METHODS
from hepmva.tmva.weights.document import parse_weight_file
from tests.support.tmva_tutorial import compare_auc, read_bookings, run_tmva

# The tutorial's methods that are on by default, and the two that become another type.
QUICK_METHODS = ("Cuts", "CutsD", "Likelihood", "LikelihoodPCA", "KNN", "LD", "MLPBNN", "SVM", "BDT", "BDTB", "BDTF")
QUICK_METHODS += ("PDEFoam", "HMatrix")
LOWER_AUC_REASONS = {
    "BDTB": "0.003 lower, where another seed moves it by 0.002",
    "Likelihood": "the string smooths one variable far more than the rest, which likelihood cannot do",
}
# These show TMVA's defaults, and how it reads a tilde.
EXTRA_BOOKINGS = {"default_" + method: (method, "") for method in ("BDT", "KNN", "Fisher")} | {
    "default_MLP": ("MLP", "NCycles=1"),
    "tilde": ("BDT", "NTrees=1:Grad:~UseBaggedBoost:UseRandomisedTrees"),
    "suffixes": ("BDT", "NTrees=2.7:MaxDepth=2.000000!H:Grad:Shrinkage=0.25f:nCuts=30 MaxDepth=5"),
}


def _make_param(name):
    marks = [pytest.mark.xfail(reason=LOWER_AUC_REASONS[name], strict=True)] if name in LOWER_AUC_REASONS else []
    return pytest.param(name, marks=marks)


@pytest.fixture(scope="module")
def strings(root_python):
    return read_bookings(root_python.parents[1])


@pytest.fixture(scope="module")
def output(strings, root_python, public_data, tmp_path_factory):
    bookings = {name: strings[name] for name in QUICK_METHODS} | EXTRA_BOOKINGS
    return run_tmva(root_python.parents[1], public_data, bookings, tmp_path_factory.mktemp("tmva"))


def read_stored_booking(path):
    """A weight file lists every option of its method, those left at their defaults too."""
    setup = parse_weight_file(path)
    # An option that is set for each variable has a word for each.
    options = {option.get("name"): option.text.split()[0] for option in setup.iterfind("Options/Option") if option.text}
    if options.get("nEventsMin", "0") != "0":
        # TMVA then stores text such as 0.6757903.2 for it.
        options.pop("MinNodeSize", None)
    return setup.get("Method").split("::")[0], [f"{name}={value}" for name, value in options.items()]


def test_every_string_of_the_tutorial_is_accepted(strings):
    assert {method for method, _ in strings.values()} == set(METHODS)
    for method, options in strings.values():
        Booking(tmva=method, options=options).check_task("binary")


@pytest.mark.slow
@pytest.mark.parametrize("name", [_make_param(name) for name in QUICK_METHODS])
def test_auc_is_at_least_tmvas_within_uncertainty(strings, output, name):
    result = compare_auc(output, name, *strings[name])
    assert result.hepmva > result.tmva - 2 * result.error - 1e-6


@pytest.mark.parametrize(
    "name", [*EXTRA_BOOKINGS, "BDT", "BDTB", "KNN", "LD", "MLPBNN", "Likelihood", "Cuts", "PDEFoam"]
)
def test_string_translates_like_the_options_that_tmva_stores(strings, output, name):
    method, options = (strings | EXTRA_BOOKINGS)[name]
    _, stored_options = read_stored_booking(output.parent / "dataset" / "weights" / f"job_{name}.weights.xml")
    short, full = (Booking(tmva=method, options=text).get_settings(2000, 4) for text in (options, stored_options))
    assert short == full


def test_the_options_in_experiments_weight_files_are_accepted(public_data):
    stored = [read_stored_booking(path) for path in (public_data / "tmva_weights").glob("*.xml*")]
    accepted = [Booking(tmva=method, options=options) for method, options in stored if method in METHODS]
    assert len(accepted) >= 10
