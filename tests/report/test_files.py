import csv
import io
import os
import re
import shutil
import subprocess
import sys

import matplotlib
import pytest

from hepmva.evaluation.records import Results
from hepmva.report import create_figure, render_report
from hepmva.report.figure_formats import render_plots
from hepmva.report.files import index_plots
from hepmva.report.pages import build_run_page
from hepmva.report.workers import map_batches, start_workers
from hepmva.runtime import threads
from tests.report.toys import make_toy_results, restyle


def read_csv_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode())))


def extract_pdf_text(pdf):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on PATH")
    read = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True)
    assert not read.stderr
    return read.stdout.decode()


def render_plot(results, name):
    return render_plots([index_plots(build_run_page(results))[name]], results.run)[0]


def test_every_figure_and_table_of_the_page_is_a_file(files):
    page = files["report.html"].decode()
    pdfs = [content for path, content in files.items() if path.endswith(".pdf")]
    assert len(pdfs) == page.count('<svg class="chart"')
    assert all(pdf.startswith(b"%PDF") for pdf in pdfs)
    tables = re.findall(r'id="table-(\w+)"', page)
    assert {path for path in files if path.startswith("tables/")} == {
        f"tables/{name}.{suffix}" for name in tables for suffix in ("csv", "tex")
    }


def test_each_topic_has_its_figure(files):
    of_method = ["overtraining", "loss", "cut_scan", "calibration", "importance", "score_bins"]
    others = ["roc", "roc_log", "input_pt", "correlations_signal", "sculpting_mass_bdt", "data_pt"]
    assert {f"plots/{name}.pdf" for name in [*others, *(f"{kind}_bdt" for kind in of_method)]} <= set(files)


@pytest.mark.slow
def test_files_depend_only_on_results_json_and_not_on_the_worker_count(results, files):
    with threads.limit_threads(3), start_workers() as workers:
        assert len(workers) == 2
        assert render_report(Results.model_validate_json(results.model_dump_json()), workers) == files


def test_one_thread_starts_no_worker_and_unused_workers_are_stopped():
    with threads.limit_threads(1), start_workers() as workers:
        assert not workers
    with threads.limit_threads(2), start_workers() as [worker]:
        pass
    assert worker.poll() is not None


@pytest.mark.slow
def test_worker_failure_raises_with_its_traceback():
    with threads.limit_threads(2), start_workers() as workers, pytest.raises(RuntimeError, match="TypeError"):
        map_batches(sorted, [1, 2, 3, "4"], workers)


def test_csv_files_hold_the_unrounded_results(results, files):
    for row in read_csv_rows(files["tables/auc.csv"]):
        method = results.methods[row["method"]]
        assert (float(row["auc"]), float(row["auc_error"])) == (method.auc, method.auc_error)
    first = read_csv_rows(files["tables/working_points.csv"])[0]
    point = results.methods[first["method"]].working_points[0]
    for key in "cut", "signal_efficiency", "background_yield", "background_yield_error", "significance":
        assert float(first[key]) == getattr(point, key)
    signal, background = read_csv_rows(files["tables/chosen_cut_confusion.csv"])
    assert float(signal["passing"]) == pytest.approx(point.signal_yield)
    assert float(background["passing"]) == pytest.approx(point.background_yield)


def test_paths_are_portable_and_unique_for_special_names(special_name_results, special_name_files):
    assert all(re.fullmatch(r"((plots|tables)/)?\w+\.\w+", path, re.ASCII) for path in special_name_files)
    inputs = {path.lower() for path in special_name_files if path.startswith("plots/input")}
    assert len(inputs) == len(special_name_results.variables)


def test_names_are_escaped_in_csv_and_latex(special_name_files):
    assert "'=1+1" in [row["method"] for row in read_csv_rows(special_name_files["tables/ranking.csv"])]
    assert rb"50\% \textbackslash{}input\{x\} \& \$y\$" in special_name_files["tables/samples.tex"]


def test_only_valid_mathtext_is_typeset_in_pdf(special_name_files):
    assert "Sum$(Jet_pt)/Length$(x)" in extract_pdf_text(special_name_files["plots/input_Sum_Jet_pt_Length_x.pdf"])
    assert r"$\oops{$" in extract_pdf_text(special_name_files["plots/input_broken.pdf"])
    assert "/pt" in extract_pdf_text(special_name_files["plots/separation.pdf"])
    assert "ell" not in extract_pdf_text(special_name_files["plots/separation.pdf"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "typeface", "size"),
    [("ATLAS", b"Heros", b"576 432"), ("CMS", b"Heros", b"720 720"), ("LHCb", b"Termes", b"864 648")],
)
def test_style_has_its_typeface_and_size_and_a_label_only_on_request(results, style, typeface, size):
    bare, labelled = (
        render_plot(restyle(results, style=style, label=label), "input_pt").pdf for label in ("", "Internal")
    )
    assert typeface in bare
    assert b"/MediaBox [ 0 0 " + size in bare
    assert style not in extract_pdf_text(bare)
    assert {style, "Internal"} <= set(extract_pdf_text(labelled).split())


def test_user_rc_params_are_ignored_and_restored(results, files):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 40, "pdf.fonttype": 42, "figure.autolayout": True}):
        before = matplotlib.rcParams.copy()
        assert render_plot(results, "roc").pdf == files["plots/roc.pdf"]
        create_figure(restyle(results, style="ALICE", label="Internal"), "roc")
        assert matplotlib.rcParams.copy() == before


def test_mplhep_fonts_are_used_when_system_fonts_are_ignored(results, monkeypatch):
    monkeypatch.setenv("MPL_IGNORE_SYSTEM_FONTS", "1")  # As in the command line.
    assert b"Heros" in render_plot(results, "roc").pdf
    assert os.environ["MPL_IGNORE_SYSTEM_FONTS"] == "1"


@pytest.mark.parametrize("style", ["plain", "CMS"])
def test_run_label_and_names_with_special_characters_are_literal(style):
    name = "_a$\\oops$b\x01"
    results = make_toy_results([name], ["x"], spectators=(), events=50, style=style, label=r"$\oops$ 50%")
    pdf, svg = render_plot(results, "roc")
    assert r"$\oops$ 50%" in extract_pdf_text(pdf)
    assert r"_a$\oops$b" in svg


@pytest.mark.slow
def test_script_without_main_guard_runs_once_silently_and_leaves_no_pyplot_figure(special_name_results, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys; from matplotlib import pyplot; from hepmva import report; from hepmva.runtime import threads\n"
        "from hepmva.evaluation.records import Results; from hepmva.report.workers import start_workers\n"
        "with threads.limit_threads(2), start_workers() as workers:\n"
        "    report.render_report(Results.model_validate_json(sys.stdin.buffer.read()), workers)\n"
        "print(pyplot.get_fignums())"
    )
    json = special_name_results.model_dump_json().encode()
    run = subprocess.run([sys.executable, script], input=json, capture_output=True, check=True)
    assert (run.stdout, run.stderr) == (b"[]\n", b"")


@pytest.mark.slow
def test_tiny_run_with_one_variable_and_method_has_a_report():
    samples = {"s": "signal", "b": "background"}
    page = render_report(make_toy_results(["m"], ["x"], samples, spectators=(), events=12))["report.html"].decode()
    assert 'class="roc ' in page
    assert 'id="data"' not in page
    assert 'id="spectators"' not in page


@pytest.mark.slow
def test_15_methods_and_100_variables_stay_under_8_mb_with_distinct_lines():
    samples = {"s": "signal", "b": "background"}
    results = make_toy_results([f"m{i}" for i in range(15)], [f"x{i}" for i in range(100)], samples)
    page = render_report(results)["report.html"]
    assert len(page) < 8e6
    assert len(set(re.findall(rb'<svg class="badge".*?</svg>', page))) == 15
