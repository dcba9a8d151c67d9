"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re

import pytest
from markdown_it import MarkdownIt

from tests.manual.pages import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    found = [token.attrGet("href") or token.attrGet("src") for token in inline]
    return [link for link in found if link and not re.match(r"\w+:", link)]


def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page)
    titles = [parsed[place + 1].content for place, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    assert {ROOT / link.partition("#")[0] for link in links(PAGES[0])} >= set(PAGES[1:])
