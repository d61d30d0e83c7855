"""The README's chart shows the documented figures, and the manual's links lead somewhere."""

import re
from xml.etree import ElementTree

import pytest

import chart

PAGES = [chart.DOCS.parent / "README.md", *sorted(chart.DOCS.glob("*.md"))]


def test_the_chart_is_that_of_the_tables():
    drawn = chart.headline((chart.DOCS / "performance.md").read_text())
    assert (chart.DOCS / "speeds.svg").read_text() == drawn, "run scripts/bench chart"


def test_bars_are_to_scale_and_names_stay_text():
    bars = [chart.Bar("<peer> & co", "40"), chart.Bar("fovea", "10")]
    root = ElementTree.fromstring(chart.draw("a < b", [chart.Panel("GPU", "ms", bars)]))
    _, ours, theirs = (float(shape.get("width")) for shape in root.findall("{*}rect"))
    assert theirs == 4 * ours
    words = [text.text for text in root.findall("{*}text")]
    assert words == ["a < b", "GPU", "fovea", "10 ms", "<peer> & co", "40 ms"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
