"""The status page in a real browser."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from cdc_engine.web.report import Audit, Problem, Source
from tests.support.projects import eventually
from tests.web.browser import launch_options
from tests.web.reports import model, port_of, report, showing, table, troubled
from tests.web.support import serving

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brisk")]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(**launch_options()) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test at any error of a script, breach of the policy, or request to another place."""
    faults, origins = [], set()
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "net::ERR_" in line.text or faults.append(line.text))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
    assert faults == []
    assert len(origins) == 1


def node(page, label):
    return page.locator(".node").filter(has=page.get_by_text(label, exact=True))


def test_it_follows_a_replicator_and_says_when_that_has_gone(page, source):
    def is_throughput_drawn():
        source.sql("insert into orders select max(id) + generate_series(1, 50) from orders")
        return page.locator("#throughput .series-0").last.evaluate("lines => lines.getBBox().height") > 20

    source.sql("create table orders (id int primary key); create table unused (id int primary key)")
    models = {"sizes": {"kind": "table", "key": "id", "sql": "from shop.orders"}}
    with serving(source.project(models=models), stuck_after=600) as served:
        page.goto(f"http://localhost:{served.port}/")
        expect(page.locator("#verdict")).to_have_text("Replicating")
        source.sql("insert into orders select generate_series(1, 1234)")
        expect(page.locator("#everything tr", has_text="star.sizes")).to_contain_text("1,234")
        expect(page.locator("#retained b")).to_have_text(re.compile(r"\d .?B"))
        for chart in ("lag", "throughput", "retained"):
            expect(page.locator(f"#{chart} .series-0 .line").first).to_have_attribute("d", re.compile(r"^M[\d.,]+L"))
        eventually(is_throughput_drawn)

        lines = page.locator("#flow path").evaluate_all("all => all.map(({dataset}) => [dataset.from, dataset.to])")
        assert sorted(lines) == [
            ["source shop", "thing shop.orders"],
            ["source shop", "thing shop.unused"],
            ["thing shop.orders", "thing star.sizes"],
        ]
        node(page, "sizes").hover()
        expect(page.locator(".node.dim b")).to_have_text(["unused"])
        expect(page.locator("#attention")).to_be_hidden()

    expect(page.locator("#gone")).to_contain_text("The replicator does not answer")
    expect(page).to_have_title(re.compile("^Not answering"))
    with showing(report(), served.port):
        expect(page.locator("#gone")).to_be_hidden()
        expect(page.locator("#verdict")).to_have_text("Replicating")


@pytest.mark.parametrize("width", [1280, 360])
def test_among_200_tables_the_trouble_is_in_sight(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    with showing(troubled()) as listener:
        page.goto(listener.url)
        expect(page.locator("#verdict")).to_have_text("Capture is stuck")
        for words in ("Source erp has been failing", "star.stock", "Held by an audit: star.fact_sales", "cdc rejects"):
            expect(page.locator("#attention")).to_contain_text(words)
        for label in ("products", "zones", "191 more tables", "stock"):
            expect(node(page, label)).to_be_visible()
        expect(page.locator("#quality dd")).to_have_text(["12", "2", "2"])
        expect(page.locator("#audits tbody tr").first).to_contain_text("\N{MINUS SIGN}35%")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".scroll").evaluate_all("all => all.every(box => box.scrollWidth <= box.clientWidth)")

        names = page.locator("#everything td.name")
        expect(names).to_have_count(216)
        assert names.all_inner_texts()[:4] == ["erp.products", "star.fact_sales", "star.stock", "shop.zones"]
        page.get_by_role("searchbox").fill("TABLE_12")
        expect(names).to_have_count(10)


def test_a_refresh_keeps_the_reader_s_place(page):
    with showing(shown := troubled()) as listener:
        page.goto(listener.url)
        expect(page.locator("#everything td.name")).to_have_count(216)
        page.locator("#everything").evaluate("list => list.scrollTop = 3000")
        shown.tables[0] = table("shop.table_000", rows=987_654)
        expect(page.locator("#everything")).to_contain_text("987,654")
        assert page.locator("#everything").evaluate("list => list.scrollTop") == 3000


def test_names_are_text(page):
    name = '<b id="markup">"&amp;</b>'
    shown = report(
        project=name,
        problems=[Problem("overdue", name, name)],
        sources=[Source(name, "database", "stuck", None, None, None, 0)],
        tables=[table(f"shop.{name}", source=name, held_files=1)],
        models=[model("star.m", f"shop.{name}")],
        audits=[Audit(name, name, name, 0.5, 0.1, "warned")],
    )
    with showing(shown) as listener:
        page.goto(f"http://127.0.0.1:{port_of(listener)}/")
        for part in ("project", "attention", "flow", "sources", "audits", "everything"):
            expect(page.locator(f"#{part}")).to_contain_text(name)
        expect(page.locator("#markup")).to_have_count(0)
        expect(page.locator("#flow path")).to_have_count(2)
