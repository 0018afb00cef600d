"""The TMVA trainings that the tests run."""

import numpy as np
import uproot

TREES = ("first", "second", "third")
_ADA = "NTrees=12:MaxDepth=3"
_GRAD = "NTrees=12:MaxDepth=3:BoostType=Grad:Shrinkage=0.5"
_MLP = "NCycles=8:HiddenLayers=5,3"
_SLOW_MLP = f"{_MLP}:VarTransform=N:LearningRate=1e-4"
_BINS = "TransformOutput:NAvEvtPerBin=20"
_KDE = f"{_BINS}:PDFInterpol=KDE"


def _book_eta_categories(method, options):
    return ["Category", "", ["eta<0", "a:b:c:n", method, options], ["eta>=0", "c:a", method, options]]


_BINARY = {
    "ada": ["BDT", _ADA],
    "ada_purity": ["BDT", f"{_ADA}:!UseYesNoLeaf"],
    "real_ada": ["BDT", f"{_ADA}:BoostType=RealAdaBoost"],
    "ada_cost": ["BDT", f"{_ADA}:BoostType=AdaCost"],
    "bagging": ["BDT", f"{_ADA}:BoostType=Bagging:UseRandomisedTrees:UseNvars=2"],
    "grad": ["BDT", _GRAD],
    "pruned": ["BDT", "NTrees=5:MaxDepth=7:MinNodeSize=1:PruneMethod=CostComplexity:PruneStrength=20"],
    "fisher_cuts": ["BDT", f"{_ADA}:UseFisherCuts:MinLinCorrForFisher=0.1"],
    "preselected": ["BDT", f"{_ADA}:DoPreselection"],
    "preselected_grad": ["BDT", f"{_GRAD}:DoPreselection"],
    # Cuts that halve the range of the normalised integer fall exactly on one of its values.
    "bdt_normalised": ["BDT", f"{_ADA}:VarTransform=N:nCuts=5"],
    "bdt_chained": ["BDT", f"{_GRAD}:VarTransform=G,D,P,N"],
    "fisher": ["Fisher", ""],
    "mahalanobis": ["Fisher", "Method=Mahalanobis:CreateMVAPdfs"],
    "ld": ["LD", ""],
    **{
        f"ld_{name}": ["LD", f"VarTransform={transform}"]
        for name, transform in {
            "normalised": "N",
            "decorrelated": "D",
            "pca": "P",
            "gauss": "G",
            "uniform": "U",
            "identity": "I",
            "subsets": "N(a,n)+D(b,c)+G(c,a)+P(_V1_,_V3_)",
            "of_one_class": "D_Signal,G_Background",
        }.items()
    },
    **{
        f"mlp_{neuron}_{estimator}": ["MLP", f"{_SLOW_MLP}:NeuronType={neuron}:EstimatorType={estimator}"]
        for neuron in ("linear", "sigmoid", "tanh", "radial", "ReLU")
        for estimator in ("MSE", "CE")
    },
    "mlp_regulated": ["MLP", f"{_MLP}:NeuronType=tanh:VarTransform=N:TrainingMethod=BFGS:UseRegulator"],
    "mlp_sqsum": ["MLP", f"{_SLOW_MLP}:NeuronType=radial:EstimatorType=MSE:NeuronInputType=sqsum"],
    "mlp_abssum": ["MLP", f"{_SLOW_MLP}:NeuronType=radial:EstimatorType=MSE:NeuronInputType=abssum"],
    "likelihood": ["Likelihood", "NAvEvtPerBin=20"],
    **{f"spline{degree}": ["Likelihood", f"{_BINS}:PDFInterpol=Spline{degree}"] for degree in "01235"},
    "smoothed": ["Likelihood", f"{_BINS}:NSmooth=3:NSmoothSig[0]=20:NSmoothBkg[1]=10"],
    "smoothed_by_error": ["Likelihood", f"{_BINS}:MinNSmooth=1:MaxNSmooth=6"],
    "few_bins": ["Likelihood", "Nbins=3:NbinsSig[1]=4:NbinsBkg[1]=5:NSmooth=1"],
    "likelihood_decorrelated": ["Likelihood", f"{_BINS}:VarTransform=D:NSmooth=5"],
    "likelihood_chained": ["Likelihood", f"{_BINS}:VarTransform=N,G,P:NSmooth=1"],
    "kde": ["Likelihood", f"{_KDE}:Nbins=4"],
    "kde_adaptive": ["Likelihood", f"{_KDE}:Nbins=4:KDEiter=Adaptive:KDEFineFactor=0.3:KDEborder=Mirror"],
    "kde_renormalised": ["Likelihood", f"{_KDE}:Nbins=4:KDEborder=Renorm"],
    "category": [
        "Category",
        "",
        ["abs(eta)<=0.5", "a:b:c:n", "Fisher", "VarTransform=G"],
        ["abs(eta)>0.5&&eta<2&&n<3", "a:b", "BDT", _GRAD],
        ["abs(eta)>0.5&&eta<2&&n>=3", "b:c", "Likelihood", f"{_BINS}:VarTransform=D"],
    ],
    "category_misread": _book_eta_categories("BDT", _GRAD),
    "category_identity": _book_eta_categories("BDT", f"{_GRAD}:VarTransform=I"),
    "category_normalised": _book_eta_categories("BDT", f"{_GRAD}:VarTransform=N"),
    "category_partly": _book_eta_categories("BDT", f"{_GRAD}:VarTransform=N(c)"),
    "category_ld_partly": _book_eta_categories("LD", "VarTransform=N(a),D"),
    "category_transformed": ["Category", "VarTransform=N", ["eta<0", "a:n", "LD", ""], ["eta>=0", "b:a", "MLP", _MLP]],
}


def _make_job(name, task, methods, classes, variables=("a", "b", "c", "n"), targets=(), writes_test_tree=False):
    return {
        "name": name,
        "task": task,
        "methods": methods,
        "classes": dict(zip(classes, TREES, strict=False)),
        "variables": variables,
        "spectators": ["eta", "entry"],
        "targets": targets,
        "writes_test_tree": writes_test_tree,
    }


TWO_CLASSES = ("Signal", "Background")
TRAININGS = [
    _make_job("binary", "Classification", _BINARY, TWO_CLASSES),
    _make_job(
        "swapped",
        "Classification",
        {"bdt": ["BDT", _ADA], "likelihood": _BINARY["likelihood_decorrelated"]},
        TWO_CLASSES[::-1],
    ),
    _make_job(
        "multiclass",
        "Multiclass",
        {
            "bdt": ["BDT", f"{_GRAD}:VarTransform=D,G"],
            "mlp": ["MLP", f"{_MLP}:NeuronType=tanh:VarTransform=N:EstimatorType=MSE"],
            "mlp_ce": ["MLP", f"{_MLP}:VarTransform=P:EstimatorType=CE"],
            "category": _book_eta_categories("BDT", _GRAD),
            "category_partly": _book_eta_categories("BDT", f"{_GRAD}:VarTransform=N(a)"),
        },
        ("ttH", "ttW", "tt+bb"),
    ),
    _make_job(
        "regression",
        "Regression",
        {
            "median": ["BDT", "NTrees=20:MaxDepth=3:BoostType=AdaBoostR2"],
            "median_of_few": ["BDT", "NTrees=4:MaxDepth=3:BoostType=AdaBoostR2"],
            "grad": ["BDT", f"{_GRAD}:VarTransform=N"],
            "bagging": ["BDT", f"{_ADA}:BoostType=Bagging"],
            "ld": ["LD", "VarTransform=D,N"],
            "mlp": ["MLP", f"{_MLP}:NeuronType=tanh:EstimatorType=MSE:VarTransform=N"],
            "mlp_linear": ["MLP", f"{_SLOW_MLP}:NeuronType=linear:EstimatorType=MSE"],
            "gauss_target": ["LD", "VarTransform=G(_V_,_T_)"],
            "twice_normalised": ["LD", "VarTransform=N,G,N"],
            "uniform_target": ["LD", "VarTransform=U(_T_)"],
            "category": _book_eta_categories("LD", "VarTransform=N"),
            "category_bdt": _book_eta_categories("BDT", _GRAD),
            "category_partly": _book_eta_categories("LD", "VarTransform=N(_T_),N(a)"),
            "category_plain": _book_eta_categories("LD", ""),
        },
        ("Regression",),
        targets=["y"],
    ),
    _make_job(
        "targets",
        "Regression",
        {"mlp": ["MLP", f"{_MLP}:EstimatorType=MSE:VarTransform=N(_V_,_T1_)"]},
        ("Regression",),
        targets=["y", "squared := y*y"],
    ),
]
# TMVA's test trees for these show what it made of the expressions.
FROM_BRANCHES = [
    _make_job(
        "expressions",
        "Classification",
        {"method": ["LD", ""]},
        TWO_CLASSES,
        ["a := log(a)", "ratio := c / n", "sqrt(b)", "acos(c)", "pair[1]", "Sum$(pair>0)"],
        writes_test_tree=True,
    ),
    _make_job("array", "Classification", {"method": ["LD", ""]}, TWO_CLASSES, [["pair", 2], "a"], (), True),
]

_NO_SELECTION = {"<Selection>.*?</Selection>": ""}
# What older releases and other programs write: each a trained file, with replacements by regular expression.
EDITS = {
    "tree_type": ("binary_grad", {r' AnalysisType="': ' TreeType="', ' NCoef="0"': ""}),
    "counts_for_purity": ("binary_ada_purity", {r'purity="(.*?)"': r'nS="\1" nB="0.3"'}),
    "bdt_without_options": ("binary_ada_purity", {"<Options>.*</Options>": "<Options/>"}),
    "options_in_lower_case": ("binary_grad", {'"BoostType"(.*?)>Grad<': r'"boosttype"\1>grad<'}),
    "grad_of_purities": ("binary_ada", {">AdaBoost<": ">Grad<"}),
    "unweighted_trees": (
        "binary_ada",
        {"<Options>": '<Options><Option name="UseWeightedTrees" modified="Yes">False</Option>'},
    ),
    "mlp_without_options": ("binary_mlp_tanh_CE", {"<Options>.*</Options>": "<Options/>"}),
    "regression_without_options": ("regression_mlp", {"<Options>.*</Options>": "<Options/>"}),
    "median_without_options": ("regression_median", {"<Options>.*</Options>": "<Options/>"}),
    "mlp_without_layout": ("binary_mlp_tanh_MSE", {r"<Weights>\s*<Layout": "<Weights", "</Layout>": ""}),
    "old_normalize": (
        "regression_mlp",
        _NO_SELECTION
        | {
            'Name="Normalize"': 'Name="Normalize" NVariables="4" NTargets="1"',
            '<Range Index="4"': '</Variables><Targets><Target TargetIndex="0"',
            "<Range Index": "<Variable VarIndex",
            "<Ranges>": "<Variables>",
            "</Ranges>": "</Targets>",
        },
    ),
}
NAMES = [*(f"{job['name']}_{method}" for job in TRAININGS for method in job["methods"]), *EDITS]


def get_weight_file_path(name):
    return f"trained/weights/{name}.weights.xml"


def write_events(path, count=800):
    rng = np.random.default_rng(1)
    with uproot.recreate(path) as file:
        for shift, tree in enumerate(TREES):
            a, b, c, eta = rng.normal(size=(4, count))
            a, b = 2.5 * shift + a, 0.6 * a + (1 + shift) * b
            floats = {"a": a, "b": b, "c": c - 0.5 * shift + 0.4 * b, "eta": eta, "y": 3 + a + np.sin(b) + c**2}
            floats["pair"] = rng.normal(shift, size=(count, 2))
            columns = {name: values.astype(np.float32) for name, values in floats.items()}
            columns["n"] = rng.binomial(6, 0.35 + 0.15 * shift, count).astype(np.int32)
            columns["entry"] = np.arange(count, dtype=np.int32)
            types = {name: np.dtype((values.dtype, values.shape[1:])) for name, values in columns.items()}
            file.mktree(tree, types).extend(columns)
