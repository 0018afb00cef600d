import shutil

import pytest

from hepmva.report import render_report
from tests.report.toys import make_toy_results

BOLD = "<b>x</b>"
SCRIPT = "</script><script>window.ran = 1</script>"
FORMULA = "=1+1"
EXPRESSION = "Sum$(Jet_pt)/Length$(x)"


@pytest.fixture(scope="session")
def results():
    return make_toy_results()


@pytest.fixture(scope="session")
def files(results):
    return render_report(results)


@pytest.fixture(scope="session")
def special_name_results():
    """A run in which every name is markup of some kind."""
    return make_toy_results(
        methods=(SCRIPT, FORMULA),
        variables=(EXPRESSION, "../pt", "PT", "pt", "broken", "质量"),
        samples={BOLD: "signal", r"50% \input{x} & $y$": "background", '"><img src=x>': "data"},
        spectators=("<i>m</i>",),
        labels={"pt": r"$p_T(\ell_1)$ [GeV] <u>", "broken": r"$\oops{$"},
        name=SCRIPT,
        config=f"cut: x < 1 && y > 2 # {SCRIPT}",
    )


@pytest.fixture(scope="session")
def special_name_files(special_name_results):
    return render_report(special_name_results)


@pytest.fixture(scope="session")
def browser():
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not executable:
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report. The test fails if the page logs anything or asks for anything but itself."""
    path, events = tmp_path / "report.html", []
    context = browser.new_context(viewport={"width": 1280, "height": 720}, offline=True)
    page = context.new_page()
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("request", lambda request: events.append(request.url))

    def show(files):
        path.write_bytes(files["report.html"])
        page.goto(path.as_uri())
        return page

    yield show
    context.close()
    assert events == [path.as_uri()]
