"""Reports in Chromium: whatever sections they have, they work offline and keep users' text as text."""

import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
from aiida import orm
from aiida.engine import run_get_node
from playwright.sync_api import sync_playwright

from aiida_msml.calculations import KineticsCalculation
from aiida_msml.cli.findings import describe_kinetics
from aiida_msml.data_types import EnsembleData, KineticsData
from aiida_msml.report.charts import csv_text
from tests.engine.planted import BY_TORSION, isomerising, planted_file
from tests.services import require

MARKUP = "</td><script>alert(1)</script><img src=x onerror=alert(2)> $\\oops$ {{ 7 * 7 }}"
FORMULA = '=1+1,"x"'


@pytest.fixture(scope="module")
def visit():
    """Playwright gets a thread of its own, since AiiDA needs this one's event loop."""
    require(chromium := shutil.which("chromium"), "Chromium is not installed")
    with ThreadPoolExecutor(1) as thread:
        playwright = thread.submit(lambda: sync_playwright().start()).result()
        browser = thread.submit(playwright.chromium.launch, executable_path=chromium).result()
        yield lambda path: thread.submit(checked_page, browser, path).result()
        thread.submit(browser.close).result()
        thread.submit(playwright.stop).result()


def planted_node(lifetime):
    decays = 10 + np.random.default_rng(0).exponential(lifetime, 60)
    positions = isomerising(decays, np.arange(60) % 3 == 0, 400)
    return EnsembleData.from_bytes(planted_file(decays, positions, ends=[8] + 59 * [np.inf]).getvalue())


@pytest.fixture(scope="module")
def job(code):
    rules = {MARKUP: BY_TORSION["cis"], FORMULA: BY_TORSION["trans"]}
    settings = {"products": rules, "hop_classes": rules, "resamples": 100}
    inputs = {"code": code, "ensemble": planted_node(10), "settings": settings, "metadata": {"label": MARKUP}}
    return run_get_node(KineticsCalculation, inputs).node


@pytest.fixture(scope="module")
def comparison(msml, job, tmp_path_factory):
    other = planted_node(40).store()
    other.label = f"other {MARKUP}"
    return msml("compare", job.pk, other.pk, "-o", tmp_path_factory.mktemp("compared") / "page.html")


def checked_page(browser, path):
    """The page's text, and the table that each link downloads."""
    page, requests, complaints = browser.new_page(offline=True, viewport={"width": 800, "height": 600}), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: complaints.append(complaint))
    page.goto(Path(path).as_uri())
    images = page.evaluate(
        "Promise.all([...document.images].map(image => image.decode().then(() => image.naturalWidth && image.alt)))"
    )
    tables = {}
    for link in page.locator("a[download]").all():
        with page.expect_download() as download:
            link.click()
        tables[download.value.suggested_filename] = Path(download.value.path()).read_bytes()
        page.wait_for_timeout(100)  # Chromium drops downloads beyond ten a second
    assert images and all(images) and len(tables) == page.locator("figure[id^=chart-]").count() > 0
    assert [url for url in requests if not url.startswith("data:")] == [Path(path).as_uri()] and not complaints
    assert not page.locator("script, [onerror], b").count()
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    text = page.inner_text("body")
    page.close()
    return text, tables


def rows_of(table):
    return list(csv.reader(StringIO(table.decode())))


def test_the_job_stores_kinetics_to_search_by(job):
    result = describe_kinetics(job.outputs.kinetics)
    assert np.shape(result["populations"]) == (2, len(result["time"])) and result["populations"][0][-1] == 1
    assert result["yields"] == [{MARKUP: pytest.approx(40 / 59), FORMULA: pytest.approx(19 / 59)}]
    quick = {"attributes.half_life": {"<": 20.0}, "attributes.formula": "C2H2F2"}
    assert orm.QueryBuilder().append(KineticsData, filters=quick, project="id").all(flat=True) == [
        job.outputs.kinetics.pk
    ]


def test_a_comparison_has_provenance_and_takes_the_first_ones_rules(msml, job, comparison):
    process = orm.load_node(comparison["uuid"])
    assert comparison["populations_differ"] and process.inputs.first.uuid == job.inputs.ensemble.uuid
    assert FORMULA in [row["name"] for row in comparison["isomers"][0]["yields"]]
    refusal = msml("compare", job.pk, job.pk, "--set", "products.far={atoms: [0, 9], above: 3}", succeeds=False)
    assert "names atom 9" in refusal["error"]


def test_cells_that_a_spreadsheet_would_compute_stay_text():
    cells = ["=a", "+a", "-a", "@a", "\t=a", "a=b", -1.5, np.nan, None]
    [heading, *rows] = rows_of(csv_text({"=x": cells, "n": range(9)}).encode())
    assert heading[0] == "'=x" and [row[0] for row in rows] == [
        "'=a",
        "'+a",
        "'-a",
        "'@a",
        "'\t=a",
        "a=b",
        "-1.5",
        "",
        "",
    ]


def test_a_studys_report(result, visit):
    text, tables = visit(result["report"])
    assert "toy <b>study</b>" in text and f"The gap follows the {result['modes'][0]['name']}" in text
    assert float(rows_of(tables["decay-0-1-0-gap-dii.csv"])[1][1]) == pytest.approx(result["modes"][0]["dii"])


def test_the_report_on_kinetics_and_its_tables(msml, job, visit, tmp_path):
    arguments = "report", job.pk, "-o", tmp_path / "page.html", "--csv", tmp_path / "tables"
    written = msml(*arguments)
    text, tables = visit(written["report"])
    assert tables == {Path(name).name: Path(name).read_bytes() for name in written["csv"]}
    assert text.startswith(MARKUP) and f"for {MARKUP}" in text and "1 of 60 trajectories broke" in text
    assert f"'{FORMULA}" in rows_of(tables["isomers-by-rules-0.csv"])[0]
    ground = [float(row[1]) for row in rows_of(tables["populations-0.csv"])[1:]]
    assert ground == job.outputs.kinetics.read()["populations"][0]

    (own := tmp_path / "tables" / "populations-0.csv").write_text("mine")
    assert "--force" in msml(*arguments, succeeds=False)["error"] and own.read_text() == "mine"


def test_the_page_of_a_comparison(comparison, visit):
    text, _ = visit(comparison["report"])
    assert f"B: other {MARKUP}" in text and "differ by more than sampling explains" in text
