import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hepmva.methods.parsing import parse_learner
from hepmva.tmva.booking import Booking, common
from hepmva.tmva.booking.learner import MAX_LENGTH, METHODS
from hepmva.utils.errors import InputError
from hepmva.utils.options import validate_options


def make_booking(method, options="", **extra_keys):
    return validate_options(Booking, {"tmva": method, "options": options, **extra_keys}, "m")


def translate_booking(method, options="", task="binary"):
    return make_booking(method, options).get_settings(2000, 4, task)


def test_gradient_boosting_options_are_all_translated():
    options = (
        "!H:!V:NTrees=1000:MinNodeSize=2.5%:BoostType=Grad:Shrinkage=0.10:UseBaggedBoost:"
        "BaggedSampleFraction=0.5:nCuts=30:MaxDepth=2"
    )
    assert translate_booking("BDT", options) == {
        "type": "bdt",
        "trees": 1000,
        "max_depth": 2,
        "min_leaf_events": 25,
        "subsample": 0.5,
        "variable_share": 1,
        "cuts_per_variable": 30,
        "learning_rate": 0.1,
    }


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("BDT", "", {"boost": "ada", "trees": 800, "max_depth": 3, "min_leaf_events": 100, "subsample": 1}),
        ("BDT", "NTrees=500:AdaBoostBeta=0.4", {"learning_rate": 0.04}),
        ("BDT", "NTrees=4", {"learning_rate": 0.5}),
        ("BDT", "Grad:UseBaggedGrad:GradBaggingFraction=0.25", {"subsample": 0.25, "learning_rate": 1}),
        ("BDT", "BaggedSampleFraction=0.25", {"subsample": 1}),
        ("BDT", "UseBaggedBoost:!UseBaggedGrad", {"subsample": 0.6}),
        ("BDT", "UseBaggedBoost:BaggedSampleFraction=1.5", {"subsample": 1}),
        ("BDT", "UseBaggedBoost:UseNTrainEvents=500", {"subsample": 0.25}),
        ("BDT", "nEventsMin=150:MinNodeSize=1%", {"min_leaf_events": 150}),
        ("BDT", "nEventsMin=0:MinNodeSize=1:NNodesMax=0:MaxDepth=5", {"min_leaf_events": 20, "max_depth": 5}),
        ("BDT", "NNodesMax=9", {"max_depth": 2}),
        ("BDT", "NNodesMax=10:MaxDepth=8", {"max_depth": 3}),
        ("BDT", "MaxDepth=100000:nCuts=-1", {"max_depth": 1000, "cuts_per_variable": None}),
        ("BDT", "Bagging:CrossEntropy", {"type": "forest", "subsample": 0.375, "criterion": "entropy"}),
        ("BDT", "Bagging:UseRandomisedTrees", {"variable_share": 0.5}),
        ("BDT", "UseRandomisedTrees:UseNvars=3", {"variable_share": 0.75}),
        ("BDT", "UseFisherCuts", {"type": "stack"}),
        ("BDT", "NegWeightTreatment=IgnoreNegWeightsInTraining", {"negative_weights": "drop"}),
        ("BDT", "NoNegWeightsInTraining", {"negative_weights": "drop"}),
        ("BDT", "NegWeightTreatment=Pray", {"negative_weights": None}),
        ("MLP", "", {"hidden": [4, 3], "activation": "sigmoid", "epochs": 500}),
        ("MLP", "HiddenLayers=n + 5, N,7:NeuronType=RELU", {"hidden": [9, 4, 7], "activation": "relu"}),
        ("MLP", "HiddenLayers=N-9:IgnoreNegWeightsInTraining", {"hidden": [1], "negative_weights": "drop"}),
        ("MLP", "NeuronType=linear", {"hidden": []}),
        ("KNN", "", {"k": 20, "weighting": "plain"}),
        ("KNN", "nkNN=5:UseKernel=T", {"k": 5, "weighting": "gaussian"}),
        ("SVM", "C=3:Kernel=Linear", {"c": 3, "kernel": "linear"}),
        ("LD", "VarTransform=None", {"type": "linear", "transform": None}),
        (
            "Fisher",
            "VarTransform=N+G,Deco_Signal",
            {"transform": ["gaussianise", {"decorrelate": {"standardise": False}}]},
        ),
        ("Fisher", "VarTransform=P(a,b)_Background,u", {"transform": ["pca", "gaussianise"]}),
        ("Fisher", "Boost_Num=7:Boost_Type=Bagging", {"type": "bagging", "models": 7}),
        ("Fisher", "Boost_Num=7", {"type": "fisher"}),
        ("BDT", "MinNodeSize=2,5%", {"min_leaf_events": 50}),
        ("PDERS", "NormTree=T:VarTransform=PCA", {"type": "kde", "transform": ["pca"]}),
        ("PDEFoam", "Nmin=40:MaxDepth=0", {"type": "tree", "min_leaf_events": 20, "max_depth": None}),
        ("PDEFoam", "Boost_Num=30:MaxDepth=4", {"type": "bdt", "trees": 30, "max_depth": 4}),
        ("HMatrix", "", {"type": "qda"}),
        ("TMlpANN", "BFGS:ValidationFraction=0.3", {"epochs": 200, "validation_fraction": 0.3}),
        ("CFMlpANN", "HiddenLayers=N+1,N", {"hidden": [5, 4], "epochs": 3000, "activation": "tanh"}),
    ],
)
def test_options_translate_to_expected_settings(method, options, expected):
    actual = translate_booking(method, options)
    assert {name: actual.get(name) for name in expected} == expected
    assert parse_learner(actual).type == make_booking(method, options).type


@pytest.mark.parametrize(
    ("options", "key", "expected", "ignored"),
    [
        ("MaxDepth=5.000000!H", "max_depth", 5, "!H"),
        ("NTrees=8.7", "trees", 8, ".7"),
        ("NTrees=8 MaxDepth=2", "trees", 8, "MaxDepth=2"),
        ("Grad:Shrinkage=25e-2f", "learning_rate", 0.25, "f"),
        ("Grad:Shrinkage=.5;", "learning_rate", 0.5, ";"),
    ],
)
def test_text_after_a_number_is_ignored_and_reported(options, key, expected, ignored):
    assert translate_booking("BDT", options)[key] == expected
    assert f"Ignored: '{ignored}' in " in make_booking("BDT", options).describe_translation(2000, 4)


@pytest.mark.parametrize("method", ["PDERS", "PDEFoam", "HMatrix", "TMlpANN", "CFMlpANN"])
def test_substituted_method_is_reported(method):
    assert "the method itself, by the nearest one" in make_booking(f"TMVA::Types::k{method}").describe_translation(
        2000, 4
    )


@pytest.mark.parametrize(("task", "expected"), [("binary", "kde"), ("multiclass", "kde"), ("regression", "knn")])
def test_fitted_type_depends_on_the_task(task, expected):
    assert make_booking("PDERS").get_fitted_type(task) == expected


def test_defaults_follow_the_task():
    regression = translate_booking("BDT", "BoostType=Grad", "regression")
    assert (regression["max_depth"], regression["min_leaf_events"], regression["loss"]) == (50, 4, "huber")
    assert "boost" not in translate_booking("BDT", "", "multiclass")
    make_booking("BDT").check_task("regression")
    with pytest.raises(InputError, match="cannot do regression"):
        make_booking("Cuts").check_task("regression")


@pytest.mark.parametrize(
    "options_text",
    [
        "ntrees=50:usebaggedboost:boosttype=GRAD:!h",
        " NTrees = 50 :: UseBaggedBoost=1 : Grad :",
        "NTrees=50.0:UseBaggedBoost=kTRUE:BoostType=Grad:NTrees=50",
        "~NTrees=50:~UseBaggedBoost:~!UseRandomisedTrees:~BoostType=Grad",
        '"NTrees=50:"  // enough: "800" is slow\n  "UseBaggedBoost=T" +\n ":BoostType=Grad" );',
        "NTrees=50:UseBaggedBoost=True:\\\n  BoostType=Grad",
        ["NTrees=50", "UseBaggedBoost", "BoostType=Grad"],
    ],
)
def test_equivalent_spellings_give_equal_settings(options_text):
    assert translate_booking("BDT", options_text) == translate_booking("BDT", "NTrees=50:UseBaggedBoost:BoostType=Grad")


@pytest.mark.parametrize("name", ["knn", " KNN ", "kKNN", "TMVA::Types::kKNN", "ROOT.TMVA.Types.kKNN"])
def test_method_name_spellings_are_normalised(name):
    assert (make_booking(name).tmva, make_booking(name).type) == ("KNN", "knn")


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("BDTG", "", "Did you mean 'BDT'"),
        ("kRuleFit", "", "Use type: bdt"),
        ("PDERS", "KernelEstimator=Gaus", "Did you mean 'Gauss'"),
        ("BDT", "NTress=8", "no option 'NTress'.*Did you mean 'NTrees'"),
        ("Fisher", "NTrees=8", "no option 'NTrees'"),
        ("BDT", "BoostType=Gradient", "BoostType=Gradient.*Did you mean 'Grad'"),
        ("BDT", "NTrees=.5", "NTrees=.5.*an integer"),
        ("BDT", "NTrees=1e3", "TMVA reads it as 1. Write the number without an exponent"),
        ("BDT", "NTrees=0", "NTrees=0.*at least 1"),
        ("BDT", "Shrinkage=nan", "Shrinkage=nan.*a number"),
        ("BDT", "MinNodeSize=5%!H", "MinNodeSize=5%!H.*a number"),
        ("BDT", "MinNodeSize=150", "at most 50%"),
        ("BDT", "NTrees", "needs a value"),
        ("BDT", "!NTrees", "only switches a flag off"),
        ("BDT", "!UseBaggedBoost=True", "takes no value"),
        ("BDT", "UseBaggedBoost=maybe", "True or False"),
        ("BDT", "BoostType=Grad MaxDepth=2", "a colon between options"),
        ("BDT", "NTrees[0]=8", "Remove the index"),
        ("BDT", "BaggedSampleFraction=0.5:GradBaggingFraction=0.6", "older name"),
        ("BDT", "Bagging:NTrees=20000", "Lower NTrees"),
        ("MLP", "HiddenLayers=2*N", "expected layers"),
        ("MLP", "HiddenLayers=5,0", "expected layers"),
        ("MLP", "HiddenLayers=5000", "hidden.*4096"),
        ("LD", "VarTransform=Decorelate", "Did you mean 'Decorrelate'"),
        ("LD", "VarTransform=D(a", "expected transforms"),
        pytest.param("LD", "H:" * MAX_LENGTH, "at most 20000", id="too long"),
    ],
)
def test_invalid_strings_are_rejected(method, options, message):
    with pytest.raises(InputError, match=message):
        make_booking(method, options)


def test_repeated_option_takes_the_last_value_and_is_reported():
    booking = Booking(tmva="BDT", options="MaxDepth=3:maxdepth=4")
    assert booking.get_settings(1000, 4)["max_depth"] == 4
    assert "Overridden: MaxDepth=3" in booking.describe_translation(1000, 4)


def test_config_keys_are_retained_unless_they_contradict_the_string():
    booking = make_booking("LD", "H", transform="pca", negative_weights="abs")
    translated = parse_learner(booking.get_settings(10, 2))
    assert (translated.transform, translated.negative_weights) == (booking.transform, "abs")
    for keys in {"type": "mlp"}, {"transform": "pca"}, {"negative_weights": "abs"}:
        with pytest.raises(InputError, match=f"Remove the key '{next(iter(keys))}'"):
            make_booking("LD", "VarTransform=G:IgnoreNegWeightsInTraining", **keys)


def test_description_lists_every_untranslated_option():
    booking = make_booking("BDT", "!H:NTrees=9:PruneMethod=CostComplexity:Shrinkage=0.1:AdaBoostBeta=0.2")
    first, *remarks = booking.describe_translation(2000, 4).splitlines()
    assert yaml.safe_load(first.removeprefix("TMVA's BDT became ")) == booking.get_settings(2000, 4)
    assert [remark.split(" (")[0] for remark in remarks] == [
        "Approximated: AdaBoostBeta=0.2",
        "No counterpart: !H",
        "No counterpart: PruneMethod=CostComplexity",
        "No counterpart: Shrinkage=0.1",
    ]


@st.composite
def bookings(draw):
    method = draw(st.sampled_from(sorted(METHODS)))
    declared = METHODS[method].options
    names = st.sampled_from([*declared, "VarTransform", "Boost_Num"]) | st.sampled_from(sorted(common.OPTIONS))
    values = st.sampled_from(["", "=1", "=0", "=3", "=0.5", "=-1", "=1e300", "=N+1", "=G", "=Bagging", "[1]=2"])
    token = st.tuples(names, values | st.text(max_size=4)).map("".join)
    return method, ":".join(draw(st.lists(token, max_size=3)))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(bookings(), st.integers(1, 10**8), st.integers(1, 300))
def test_any_string_is_rejected_or_gives_a_valid_method_and_reloads(method_and_options, rows, variables):
    try:
        booking = make_booking(*method_and_options)
    except InputError:
        return
    assert Booking.model_validate(booking.model_dump(mode="json")) == booking
    assert parse_learner(booking.get_settings(rows, variables)).type == booking.type
    assert "()." not in booking.describe_translation(rows, variables)
