import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hepmva import InputError
from hepmva.config import units
from hepmva.config.loader import load_config
from hepmva.config.schema import Config, build_json_schema
from hepmva.utils import yaml_document

MINIMAL_CONFIG = "samples:\n  signal: {files: s.root}\n  background: {files: b.root}\nvariables: [pt, eta]\n"
FULL_CONFIG = r"""
output: results/ttw
seed: 1
samples:
  ttw: {class: signal, files: "ntuples/ttw_*.root", tree: Events, weight: genWeight * puWeight, scale: 0.37}
  ttz: {class: background, files: [a.root, b.root], cross_section: 0.2 pb, sum_weights: {tree: Runs, expr: n}}
  data: d.root
luminosity: 139 /fb
cut: nJet >= 2
variables:
  - MET_pt
  - "ht := Sum$(Jet_pt)"
  - {name: eta3, expr: "Jet_eta[2]", label: "$\\eta(j_3)$", missing: -999}
spectators: [mass]
split: {test_fraction: 30%}
methods:
  fisher:
  deep_bdt: {type: bdt, trees: 800, max_depth: 6, learning_rate: 0.05}
  pca_likelihood: {type: likelihood, transform: [pca]}
working_points:
  - signal_efficiency: 80%
  - rejection_factor: 100
  - best: asimov
"""


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, *overrides):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        loaded = load_config(tmp_path / "c.yaml", overrides)
        loaded.problems.raise_if_any()
        return loaded.config

    return load_text


def test_minimal_config_gets_defaults(load_text):
    config = load_text(MINIMAL_CONFIG)
    assert list(config.methods) == ["likelihood", "knn", "kde", "fisher", "bdt", "mlp"]
    assert config.split.test_fraction == 0.5
    assert [sample.sample_class for sample in config.samples.values()] == ["signal", "background"]


def test_full_config_is_parsed(load_text):
    config = load_text(FULL_CONFIG)
    assert [(item.name, item.expr) for item in config.variables[1:]] == [("ht", "Sum$(Jet_pt)"), ("eta3", "Jet_eta[2]")]
    assert (config.split.test_fraction, config.working_points[0].signal_efficiency) == (0.3, 0.8)
    assert config.methods["deep_bdt"].max_depth == 6


@pytest.mark.parametrize(
    "text",
    [
        MINIMAL_CONFIG.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        MINIMAL_CONFIG.encode("utf-16"),
        "---\n# my analysis\n" + MINIMAL_CONFIG.replace("samples", "Samples").replace("files", "FILES"),
        MINIMAL_CONFIG + "cut: ''\nspectators:\nsplit:\nworking_points:\ndefine:\nmethods:\nreport:\n",
        "samples:\n  signal: &common {files: s.root}\n  background: {<<: *common, files: b.root}\nvariables: [pt, eta]",
    ],
)
def test_encodings_and_spellings_give_equal_configs(load_text, text):
    assert load_text(text) == load_text(MINIMAL_CONFIG)


def test_scalars_follow_yaml_1_2(load_text):
    text = MINIMAL_CONFIG.replace("eta", "no, on, y") + "methods: {BDT: {learning_rate: 1e-3, trees: 1e3, boost: Ada}}"
    config = load_text(text)
    assert [variable.expr for variable in config.variables] == ["pt", "no", "on", "y"]
    assert (config.methods["BDT"].learning_rate, config.methods["BDT"].trees) == (0.001, 1000)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("variables: [x]", "duplicate key 'variables', already given on line 4"),
        ("cut: !isBad", "in quotes"),
        ("cut: !!python/object/apply:os.getcwd []", "in quotes"),
        ("cut: a ? b : c", "needs quotes"),
        ("spectators: [x[0]]", "needs quotes"),
        ("luminosity: 139", "with its unit"),
        ("luminosity: 139 fb", "with its unit"),
        ("split: {folds: 5}", "event_id"),
        ("split: {folds: 5, event_id: e, test_fraction: 0.2}", "Keep one"),
        ("split: {test_fraction: '0,5'}", "decimal mark"),
        ("split: {test_fraction: 50}", "less than 1"),
        ("split: {max_train: {signl: 5}}", "Did you mean 'signal'"),
        ("seed: true", "expected a number"),
        ("spectators: [weight]", "clashes with a branch that hepmva writes"),
        ("spectators: [a+b, a-b]", "clashes with 'a+b'"),
        ("spectators: [bdt]", "clashes with 'bdt'"),
        ("methods: [bdt, bdt]", "given twice"),
        ("methods: []", "empty"),
        ("methods: {deep: {trees: 3}}", "needs 'type'"),
        ("x: " + "[" * 5000, "nested deeper"),
        ("x: &x [*x]", "expands past"),
    ],
)
def test_errors_name_their_line(load_text, line, expected):
    with pytest.raises(InputError, match="line 5") as error:
        load_text(MINIMAL_CONFIG + line)
    assert expected in str(error.value)


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("ttbar: {files: t.root}", "samples.ttbar.class"),
        ("ttbar: {class: backgrond, files: t.root}", "Did you mean 'background'"),
        ("ttbar: {class: signal, files: t.root, cross_section: 0.2}", "with its unit"),
        ("ttbar: {class: signal, files: t.root, cross_section: 0.2 pb}", "needs 'sum_weights'"),
        ("ttbar: {class: signal, files: t.root, cross_section: 2 pb, sum_weights: 9}", "needs a luminosity"),
    ],
)
def test_invalid_sample_keys_are_reported(load_text, sample, expected):
    with pytest.raises(InputError, match=expected):
        load_text(MINIMAL_CONFIG.replace("variables", f"  {sample}\nvariables"))


def test_an_alias_bomb_is_refused(load_text):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12))
    with pytest.raises(InputError, match="expands past"):
        load_text("a0: &a0 x\n" + levels)


def test_override_changes_one_key(load_text):
    config = load_text(
        MINIMAL_CONFIG, "methods.bdt.trees=20", "samples.signal.scale=1e-2", "variables.1=abs(eta)", "cut=a==1"
    )
    assert (len(config.methods), config.methods["bdt"].trees) == (6, 20)
    assert (config.samples["signal"].scale, config.variables[1].expr, config.cut) == (0.01, "abs(eta)", "a==1")
    with pytest.raises(InputError, match="KEY=VALUE"):
        load_text(MINIMAL_CONFIG, "seed")


def test_override_does_not_modify_aliased_mappings(load_text):
    text = "samples:\n  signal: &both {files: s.root}\n  background: *both\nvariables: [pt]"
    assert load_text(text, "samples.signal.scale=2").samples["background"].scale == 1


def test_units_are_converted_to_femtobarns():
    assert [units.parse_cross_section(text) for text in ("2e-3 nb", "2pb", "2000 FB", "2e6 ab")] == pytest.approx(
        [2000] * 4
    )
    for text in ("139/fb", "139 fb-1", "139 fb^-1", "139 ifb", "139000 /pb", "0.139 ab⁻¹", "139 1/fb"):
        assert units.parse_luminosity(text) == pytest.approx(139)


def test_json_schema_accepts_valid_configs_and_rejects_typos():
    validator = jsonschema.Draft202012Validator(build_json_schema())
    for text in (MINIMAL_CONFIG, FULL_CONFIG, MINIMAL_CONFIG + "methods: [bdt, knn]"):
        validator.validate(yaml.safe_load(text))
    for line in ("varaibles: [x]", "methods: {bdt: {tres: 1}}", "split: {folds: many}"):
        assert not validator.is_valid(yaml.safe_load(MINIMAL_CONFIG + line))


KEYS = st.sampled_from([*Config.model_fields, "files", "class", "signal", "type", "bdt", "expr", "name", "tree"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.floats(-1e9, 1e9) | st.text(max_size=5) | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.slow
@settings(max_examples=400, derandomize=True, deadline=None)
@given(KEYS, VALUES, st.sampled_from(["friends", "sum_weights", "files", "scale"]), VALUES)
def test_any_values_give_a_config_or_a_clear_error(key, value, sample_key, sample_value):
    values = yaml.safe_load(MINIMAL_CONFIG)
    values["samples"]["signal"][sample_key] = sample_value
    try:
        assert isinstance(load_config(values | {key: value}).config, Config)
    except InputError as error:
        assert "config" in str(error)


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_dumped_values_parse_back(value):
    assert yaml_document.parse_yaml(yaml_document.dump_yaml(value)) == (value, [])
