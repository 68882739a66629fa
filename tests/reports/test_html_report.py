"""The report, in a real browser."""

import os
import re
import shutil

import pytest
from oracles import GAMES, load_example
from selenium import webdriver

import gambit_bridge as gb

MARKUP_TEXT = (
    '<img src=x onerror="document.title=1"><script>document.title=1</script> & ' + "long" * 30
)


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = (
        "headless disable-gpu disable-background-networking disable-component-update no-first-run"
    )
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in flags.split() + ["no-sandbox"] * is_root:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.mark.parametrize(
    ("name", "overrides", "image_count"),
    [("phishing", {}, 3), ("theorem1", {"models": [MARKUP_TEXT, "b"]}, 4)],
)
def test_page_fits_the_viewport_and_escapes_user_text(
    browser, tmp_path, name, overrides, image_count
):
    gb.report(
        load_example(name, title=MARKUP_TEXT, **overrides), tmp_path / "report.html", resamples=10
    )
    for width in (1280, 360):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get((tmp_path / "report.html").as_uri())
        run_script = browser.execute_script
        assert browser.title == browser.find_element("tag name", "h1").text == MARKUP_TEXT
        assert (
            run_script("return [...document.images].map(image => image.naturalWidth > 0)")
            == [True] * image_count
        )
        assert (
            run_script(
                "return document.scripts.length + performance.getEntriesByType('resource').length"
            )
            == 0
        )
        assert run_script("return document.documentElement.scrollWidth") <= width
    headings = {h.text for h in browser.find_elements("tag name", "h2")}
    assert headings >= {
        "Verdict",
        "Parameter uncertainty",
        "Equilibria",
        "Assumptions",
        "How it was solved",
    }


def test_game_without_thresholds_still_gets_a_report():
    assert "no thresholds" in gb.report(gb.ROCGame(fpr=[1, 0.1], tpr=[1, 0.8]))


def test_notebook_html_escapes_table_cells():
    html = gb.solve(load_example("madry", models=["a", "<b>"]))._repr_html_()
    assert "<td>&lt;b&gt;</td>" in html
    assert "<b>" not in html


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (360, 640)])
def test_verdict_and_summary_table_fit_the_first_viewport(browser, tmp_path, width, height):
    gb.report(load_example("cards"), tmp_path / "page.html", held_out=GAMES / "cards_holdout.csv")
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get((tmp_path / "page.html").as_uri())
    table = browser.find_element("tag name", "table")
    assert browser.find_element("tag name", "p").text.startswith("Randomise.")
    assert table.rect["y"] + table.rect["height"] <= height
    for fragment in (
        "held-out",
        "Baseline",
        "Alerts a day",
        "Precision",
        "Cost a day",
        "worst case",
    ):
        assert fragment in table.text
    assert not re.search(r"\de-1\d", browser.find_element("tag name", "body").text)


def test_report_flags_missing_held_out_data_and_failed_checks():
    assert "no held-out data" in gb.report(load_example("phishing"), resamples=0)
    constant_game = gb.ROCGame.from_predictions([0, 1] * 200, [0.5] * 400)
    page = gb.report(load_example("phishing"), held_out=constant_game, resamples=0)
    assert "Do not deploy this yet" in page
    assert "Randomise." not in page


def test_timeout_covers_the_whole_report():
    with pytest.raises(gb.TimeLimitError):
        gb.report(load_example("phishing"), resamples=100_000, timeout=0.5)
