import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hepmva.exports.cpp import exporter as cpp
from hepmva.predictors import deep
from hepmva.predictors.registry import FORMS
from tests.exports import toys
from tests.exports.conftest import SPECIAL_TEXTS

_MAIN = """
#include <fstream>
#include <iostream>

template <class Score> void run(const std::string& name, Score score) {
    std::ifstream rows(name + ".x", std::ios::binary), ids(name + ".ids", std::ios::binary);
    std::ofstream out(name + ".scores", std::ios::binary);
    float x[4];
    long long id;
    while (rows.read(reinterpret_cast<char*>(x), sizeof x) && ids.read(reinterpret_cast<char*>(&id), 8)) {
        const auto value = score(x, id);
        out.write(reinterpret_cast<const char*>(&value), sizeof value);
    }
}

int main() {
    RUNS
    std::cout << hepmva_special_text::variables[0] << hepmva_special_text::expressions[1]
              << hepmva_special_text::classes[2];
    const unsigned long long beyond_signed = 18446744073709551614ull;
    return hepmva_bdt_folds::score(9, 1, 2, 5000, beyond_signed) != hepmva_bdt_folds::score(9, 1, 2, 5000, 2);
}
"""


@pytest.fixture(scope="module")
def build_directory(cases, tmp_path_factory):
    """Compile and run one program that includes every header twice and links a second translation unit."""
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    build_directory, runs = tmp_path_factory.mktemp("cpp"), []
    for name, case in cases.items():
        (build_directory / f"{name}.h").write_bytes(cpp.build_export(case.model, Path(f"{name}.h")).contents[0])
        case.x.tofile(build_directory / f"{name}.x")
        case.ids.tofile(build_directory / f"{name}.ids")
        event = "id" if case.model.input_spec.folds else ""
        call = f"hepmva_{name}::score(x[0], x[1], x[2], x[3]{event and ', id'})"
        runs.append(f'run("{name}", [](const float* x, long long {event}) {{ return {call}; }});')
    includes = "".join(f'#include "{name}.h"\n' for name in (*cases, *cases))
    (build_directory / "main.cpp").write_text(includes + _MAIN.replace("RUNS", "\n".join(runs)))
    (build_directory / "other.cpp").write_text(
        '#include "knn.h"\ndouble f() { return hepmva_knn::score(1, 2, 3, 4); }\n'
    )
    flags = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Werror"]
    command = ["c++", *flags, "main.cpp", "other.cpp"]
    compiled = subprocess.run(command, cwd=build_directory, capture_output=True, text=True)
    assert (compiled.returncode, compiled.stderr[:3000]) == (0, "")
    process = subprocess.run(["./a.out"], cwd=build_directory, capture_output=True)
    assert process.returncode == 0, process.stderr[:3000]
    (build_directory / "printed").write_bytes(process.stdout)
    return build_directory


def test_every_form_has_a_writer_and_a_case(cases):
    supported = {name for name, kind in FORMS.items() if not kind.__module__.startswith(deep.__name__)}
    supported.remove("onnx_graph")
    assert {path.stem for path in Path(cpp.__file__).parent.glob("forms/*/*.hpp")} == supported
    tested = {form.form for case in cases.values() for form in toys.iterate_forms(case.model.predictors)}
    assert tested == supported


def test_header_scores_match_model(cases, build_directory):
    for name, case in cases.items():
        case.assert_matches(np.fromfile(build_directory / f"{name}.scores"))


def test_special_characters_in_names_are_escaped(build_directory):
    expected = f"{SPECIAL_TEXTS[0]}{SPECIAL_TEXTS[1]} < 1{SPECIAL_TEXTS[2].rstrip(chr(0))}"
    assert (build_directory / "printed").read_bytes().decode() == expected


@pytest.mark.parametrize(
    ("file", "namespace"), [("my-bdt.v2.hpp", "hepmva_my_bdt_v2"), ("2018.h", "hepmva_2018"), ("é.h", "hepmva_u00e9")]
)
def test_any_file_name_gives_a_namespace(file, namespace):
    assert cpp.get_namespace(Path(file)) == namespace
