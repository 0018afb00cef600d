"""Comparisons with ROOT's TTreeFormula."""

import json
import random
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from hepmva.expressions import EventBatch, Namespace
from hepmva.expressions.functions import CONSTANT_CALLS, NAMED_FUNCTIONS
from tests.support.root import run_root

ENTRIES = 60

INTEGERS = ["nJet", "nMuon", "nElectron", "PV_npvs", "HLT_IsoMu20", "Entry$", "1", "2", "3", "7", "0x1F"]
REALS = ["MET_pt", "MET_phi", "PV_z", "genWeight", "0.37", "2.5", "1e-1", ".5", "pi", "TMath::Pi()"]
ELEMENTS = ["Jet_pt[0]", "Jet_eta[1]", "Muon_pt[0]", "Jet_phi[nJet-1]", "Jet_pt[Muon_jetIdx[0]]"]
COLLECTIONS = [
    ["Jet_pt", "Jet_eta", "Jet_phi[]", "Jet_jetId", "(Jet_nConstituents+Iteration$)"],
    ["Muon_pt", "Muon_eta", "Muon_charge", "Muon_tightId"],
]
UNARY = (
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp log log10 sqrt sq abs fabs sign int "
    "floor ceil TMath::Abs TMath::Sqrt TMath::Log TMath::Log2 TMath::Cos TMath::ATan TMath::Erf "
    "TMath::Erfc TMath::Floor TMath::Freq TMath::Gaus"
)
BINARY = "min max pow fmod TMath::Min TMath::Max TMath::Power TMath::Hypot"


class ExpressionGenerator:
    """Random expressions with few parentheses, so that precedence decides their values."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def generate_chain(self, generate_operand, operators, max_length):
        operands = [generate_operand() for _ in range(self.random.randint(1, max_length))]
        return operands[0] + "".join(self.pick(operators) + operand for operand in operands[1:])

    def generate_logic(self, generate_operand, comparisons=("<", "<=", ">", ">=", "==", "!=")):
        def generate_comparison():
            return self.generate_chain(generate_operand, comparisons, 2)

        return self.generate_chain(generate_comparison, ["&&", " || "], 3)

    def generate_bitwise(self):
        """Avoid the cases that ROOT evaluates incorrectly: % 0, negative numbers, and < or > after a shift."""

        def generate_term():
            shifted = self.pick(INTEGERS) + self.pick(["", "", "*3", "/2", "^2", "<<2", ">>1", "<<1*2", ">>1<<1"])
            return shifted + self.pick(["", "", "%3", "%5*2", "%9/2", "%11%4", "%2<<2", "%2^3"])

        def generate_sum():
            return self.generate_chain(generate_term, ["+"], 3)

        return self.generate_chain(lambda: self.generate_logic(generate_sum, ["<=", ">=", "==", "!="]), ["&", "|"], 2)

    def generate_arithmetic(self, depth, leaves):
        def generate_operand():
            return self.pick(["", "", "", "", "-", "!"]) + self.generate_atom(depth, leaves)

        def generate_power():
            return generate_operand() + self.pick(["", "", "", "", "^2", "**3", "^-1", "^2^0.5"])

        return self.generate_chain(generate_power, ["+", " - ", "*", "/"], 3)

    def generate_atom(self, depth, leaves):
        def generate_inner():
            return self.generate_arithmetic(depth - 1, leaves)

        choices = [
            lambda: f"({generate_inner()})",
            lambda: f"{self.pick(UNARY.split())}({generate_inner()})",
            lambda: f"{self.pick(BINARY.split())}({generate_inner()}, {generate_inner()})",
            lambda: f"({generate_inner()} {self.pick('<>')} {self.pick(leaves)})",
        ]
        return self.pick(choices)() if depth and self.random.random() < 0.4 else self.pick(leaves)

    def generate_reduction(self):
        collection = self.pick(COLLECTIONS)
        leaves = collection + collection + REALS
        values = f"{self.pick(collection)}{self.pick('+-*')}{self.generate_arithmetic(1, leaves)}"
        condition = f"{self.pick(collection)} > {self.generate_arithmetic(0, leaves)}"
        return self.pick(
            [
                f"{self.pick(['Sum$', 'Min$', 'Max$', 'Length$'])}({values})",
                f"{self.pick(['MinIf$', 'MaxIf$'])}({values}, {condition})",
                f"Sum$({condition})",
            ]
        )

    def generate_expression(self):
        scalars = INTEGERS + REALS

        def generate_flat():
            return self.generate_arithmetic(1, scalars)

        return self.pick(
            [
                self.generate_bitwise,
                self.generate_reduction,
                lambda: self.generate_arithmetic(2, scalars + ELEMENTS),
                lambda: self.generate_arithmetic(1, [*scalars, self.generate_reduction()]),
                lambda: self.generate_logic(lambda: self.generate_arithmetic(0, scalars)),
                lambda: (
                    f"{self.generate_logic(generate_flat)} ? {generate_flat()} : "
                    f"nJet > 2 ? {generate_flat()} : {generate_flat()}"
                ),
                lambda: f"Alt$({self.pick(ELEMENTS[:3])}*{self.pick(REALS)}, {self.pick(scalars)})",
            ]
        )()


@pytest.fixture(scope="module")
def ttreeformula(root_python):
    def evaluate_in_root(path, tree, texts):
        script = Path(__file__).with_name("ttreeformula.py")
        process = run_root(root_python, script, path, tree, str(ENTRIES), input=json.dumps(texts), timeout=300)
        return json.loads(process.stdout.splitlines()[-1])

    return evaluate_in_root


def compare_with_root(texts, root_results, columns, total_entries):
    """Return the expressions that disagree, and the fraction of values that could be compared."""
    namespace, batch = Namespace(columns), EventBatch(columns, 0, ENTRIES, total_entries)
    mismatches, compared = [], 0
    for text, root_result in zip(texts, root_results, strict=True):
        assert root_result is not None, f"ROOT refuses {text}"
        actual = batch.evaluate_per_event(namespace.compile(text)).to_floats()
        expected = np.array([row[0] if row else np.nan for row in root_result])
        known = ~np.isnan(actual)  # ROOT returns an arbitrary number for a missing value.
        compared += known.mean()
        if not np.allclose(actual[known], expected[known], rtol=1e-7, atol=1e-9):
            mismatches.append(text)
    return mismatches, compared / len(texts)


FIXED = [
    *("17%5*2", "17%10%4", "1<<2+1", "64>>1>>2", "2^-1^2", "2*-3^2", "!2^0", "8/-2/2", "3&1==1", "010"),
    *("Sum$(Jet_pt[1]>20)", "Length$(Jet_pt[1])", "Length$(nJet)", "Max$(Jet_pt[1])", "Max$(-Jet_pt)"),
    *("Sum$(Jet_pt>Muon_pt[0])", "Length$(Jet_pt+Muon_pt[0])", "Sum$(Jet_pt+Alt$(Muon_pt,0))"),
    *("Sum$(Jet_pt/Sum$(Jet_pt))", "Sum$(Jet_pt/Length$)", "MaxIf$(Iteration$,Jet_pt>20)"),
    *("Sum$(Jet_pt>20&&abs(Jet_eta)<2.4)", "MinIf$(nJet,Jet_pt>20)", "MET_pt[0]", "Jet_pt[1.7]", "Entries$"),
    *("atan2(MET_phi,PV_z)", "TMath::Sign(MET_pt,PV_z)", "TMath::Nint(nJet/2)", "round(-nJet/2)"),
    *("TMath::Gaus(MET_pt,50,20,1)", "TMath::Prob(MET_pt/9,nJet)", "TMath::Poisson(nJet,MET_pt/9)"),
    *("TMath::BreitWigner(MET_pt,50,20)", "TMath::Range(20,50,MET_pt)", "TMath::Factorial(nJet)"),
    *("TMath::Even(nJet)", "TMath::Odd(nJet)", "TMath::Gamma(MET_phi)", "TMath::LnGamma(MET_pt)"),
    *("TMath::ErfInverse(MET_phi/4)", "TMath::NormQuantile(1/MET_pt)", "TVector2::Phi_0_2pi(MET_phi*3)"),
    *("TVector2::Phi_mpi_pi(MET_phi*3)", "expm1(MET_phi)", "log1p(MET_pt)", "cbrt(PV_z)", "trunc(PV_z)"),
    *(f"{name}()" for name in CONSTANT_CALLS),
    *(f"{name}(MET_pt/50)" for name, function in NAMED_FUNCTIONS.items() if "TMath" in name and 1 in function.arity),
]


@pytest.mark.slow
def test_thousands_of_expressions_on_nanoaod(ttreeformula, public_data):
    path = public_data / "formats" / "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    generator = ExpressionGenerator(seed=1)
    texts = FIXED + [generator.generate_expression() for _ in range(3000)]
    with uproot.open(path) as file:
        tree = file["Events"]
        namespace = Namespace(tree.keys())
        names = set().union(*(namespace.compile(text).columns for text in texts))
        columns = tree.arrays(sorted(names), entry_stop=ENTRIES, how=dict)
        root_results = ttreeformula(path, "Events", texts)
        mismatches, compared_fraction = compare_with_root(texts, root_results, columns, tree.num_entries)
    assert not mismatches
    assert compared_fraction > 0.75


def test_root_arithmetic_matches_finite_root_values(ttreeformula, public_data):
    path = public_data / "formats" / "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    names = "log log10 sqrt exp asin acos acosh atanh TMath::Log TMath::Sqrt TMath::ACos"
    arguments = ("MET_phi", "nMuon", "nMuon-1", "300*MET_phi")
    texts = [f"{name}({x})" for name in names.split() for x in arguments]
    texts += ["MET_pt/nMuon", "nElectron/nMuon", "1/0", "Sum$(log(Jet_eta))", "Jet_pt[1]/nMuon"]
    texts += ["Alt$(Muon_pt[1], -1)", "Alt$(TMath::Log(MET_phi), 7)", "Sum$(Jet_pt[Jet_eta>0&&nJet>1])"]
    namespace = Namespace(["MET_pt", "MET_phi", "nMuon", "nElectron", "nJet", "Jet_pt", "Jet_eta", "Muon_pt"])
    formulas = [namespace.compile(text) for text in texts]
    with uproot.open(path) as file:
        used = sorted(set().union(*(formula.columns for formula in formulas)))
        columns = file["Events"].arrays(used, entry_stop=ENTRIES, how=dict)
    batch = EventBatch(columns, 0, ENTRIES, ENTRIES, root_arithmetic=True)
    for formula, root_result in zip(formulas, ttreeformula(path, "Events", texts), strict=True):
        expected = np.array([row[0] if row else np.nan for row in root_result])
        expected[np.isinf(expected)] = np.nan
        np.testing.assert_allclose(batch.evaluate_per_event(formula).to_floats(), expected, 1e-12, err_msg=formula.text)


def flatten_members(name, array):
    if not array.fields:
        return {name: array}
    return {k: v for field in array.fields for k, v in flatten_members(f"{name}.{field}", array[field]).items()}


def test_methods_of_vector_branches(ttreeformula, public_data):
    path = public_data / "formats" / "uproot-HZZ-objects.root"
    lorentz = "Px Py Pz E P Pt Eta Phi Theta CosTheta M M2 Mt Et Rapidity Beta Gamma Perp2 Rho Mag"
    texts = [f"muonp4[0].{method}()" for method in lorentz.split()]
    texts += [f"MET.{method}()" for method in ("X", "Py", "Mod", "Mod2", "Phi")]
    texts += ["Sum$(jetp4.Pt()>40)", "muonp4[1].fP.fX", "Max$(muonp4.fE)", "@jetp4.size()"]
    with uproot.open(path) as file:
        tree = file["events"]
        arrays = {name: ak.Array(tree[name].array(entry_stop=ENTRIES)) for name in ("muonp4", "jetp4", "MET")}
    columns = {k: v for name, array in arrays.items() for k, v in flatten_members(name, array).items()}
    mismatches, compared_fraction = compare_with_root(texts, ttreeformula(path, "events", texts), columns, ENTRIES)
    assert not mismatches
    assert compared_fraction > 0.95
