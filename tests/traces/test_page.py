"""The trace page, used in Chromium. One scripted session serves every test."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.agent import until
from support.model import Reply, call, say
from support.rig import Rig

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")

MARKUP = "</script><img src=x id=injected><!-- $data \x1b[2J\u202e"
SELECTED = '.row[aria-selected="true"]'
# The lowest contrast of any text in the rows, by WCAG's formula.
LOWEST_CONTRAST = """() => {
  const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(each => each / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0);
  const behind = node => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("#rows span")].filter(node => node.textContent).map(node => {
    const [a, b] = [getComputedStyle(node).color, behind(node)].map(each => luminance(each) + 0.05);
    return getComputedStyle(node).opacity < 1 ? 1 : Math.max(a / b, b / a);
  }));
}"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        rig = Rig(tmp_path_factory.mktemp("page").resolve(), stack)
        agent, session = rig.open("full")
        rig.file("a.txt", "".join(f"line {number}\n" for number in range(1, 30)))
        rig.file("log.txt", "\x1b[1;32mPASS\x1b[0m check\n")
        edit = call("edit_file", path="a.txt", old_text="line 20", new_text=f"needle {MARKUP}")
        steps = (
            edit,
            call("write_file", path="empty.py", content=""),
            call("read_file", path="log.txt"),
            call("shell", command="seq 60000 | sed -E 's/^(5|30000|59999)$/her\\x6fn &/'"),
            Reply([MARKUP], [(f"tool{MARKUP}", {})]),
            call("shell", command="until [ -e go ]; do sleep 0.01; done; exit 3", background=True),
            say("The heron is found."),
        )
        rig.turn(agent, session, *steps, text=f"Find the bird. {MARKUP}")
        rig.file("go", "")
        until(lambda: b"ended with exit code 3" in rig.stored())
        assert rig.command("trace", session, "--html").returncode == 0
    return (rig.work / f"{session}.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, address):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: errors.append(message.text))  # such as a breach of the security policy
    page.goto(address)
    yield page
    page.close()
    assert not errors


def matching_rows(page):
    return page.locator("#rows .row:not(.context) .title").all_inner_texts()


def test_text_stays_text(page):
    page.fill("#search", "NEEDLE")
    assert page.locator("img").count() == 0
    assert "default-src 'none'" in page.locator("meta[http-equiv]").get_attribute("content")
    assert page.inner_text(".diff .added") == "+needle </script><img src=x id=injected><!-- $data \\u001b[2J\\u202e"


def test_a_diff_has_line_numbers(page):
    page.fill("#search", "needle")
    rows = page.locator(".diff div").evaluate_all("rows => rows.map(row => `${row.dataset.old}:${row.dataset.new}`)")
    assert rows == ["17:17", "18:18", "19:19", "20:", ":20", "21:21", "22:22", "23:23"]


def test_colour_codes_are_neither_shown_nor_in_the_way_of_a_search(page):
    page.fill("#search", "PASS check")
    expect(page.locator("#details mark.current")).to_have_text("PASS check")
    assert "u001b" not in page.inner_text("#details")


def test_enter_visits_every_hit_also_in_the_middle_of_a_long_output(page):
    page.keyboard.press("/")
    page.keyboard.type("heron")
    visited = []
    for key in "Enter", "Enter", "Enter", "Enter", "Shift+Enter", "Shift+Enter":
        expect(current := page.locator("mark.current")).to_be_in_viewport()
        visited.append((page.inner_text("#found"), current.evaluate("mark => mark.nextSibling.data.split(/\\s/)[1]")))
        page.keyboard.press(key)
    hits = [("1 of 4", "5"), ("2 of 4", "30000"), ("3 of 4", "59999"), ("4 of 4", "is")]
    assert visited == [*hits, hits[0], hits[3]]


def test_a_search_in_the_address_works_on_load_and_afterwards(page, address):
    page.goto(f"{address}#search=heron")
    expect(page.locator("#found")).to_have_text("1 of 4")
    page.reload()
    expect(page.locator("#found")).to_have_text("1 of 4")
    page.goto(f"{address}#search=no such words")
    expect(page.locator("#found")).to_have_text("0 found")


def test_problems_include_a_failed_background_job(page):
    page.click("#problems")
    assert matching_rows(page)[1:] == ["until [ -e go ]; do sleep 0.01; done; exit 3"]
    page.get_by_text("job failed").click()
    expect(page.locator("#details")).to_contain_text("ended with exit code 3")


def test_edits_include_a_new_empty_file(page):
    page.click("#edits")
    assert [title.split()[-1] for title in matching_rows(page)] == ["a.txt", "empty.py"]


def test_the_timeline_selects_only_rows_that_the_filter_shows(page):
    page.click("#problems")
    box, selected = page.locator("#canvas").bounding_box(), set()
    for part in range(1, 20):
        page.mouse.click(box["x"] + box["width"] * part / 20, box["y"] + box["height"] / 2)
        selected.add(page.locator(SELECTED).count())
    assert selected == {1}


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_rows_can_be_read_with_and_without_a_filter(page, scheme):
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    page.click("#problems")
    page.keyboard.press("ArrowUp")
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def test_the_arrows_work_at_once_and_the_focus_shows(page):
    page.keyboard.press("ArrowDown")
    expect(page.locator(f"{SELECTED} .label")).to_have_text("step 1")
    expect(page.locator(SELECTED)).to_have_css("outline-style", "solid")
    page.keyboard.press("Tab")
    expect(page.locator("#details")).to_have_css("outline-style", "solid")


@pytest.mark.parametrize(("width", "height"), [(390, 844), (844, 390), (568, 320)])
def test_a_phone_shows_the_rows_and_the_search_box(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    assert page.locator("#search").bounding_box()["width"] >= 180
    expect(page.locator("#rows .row").nth(3)).to_be_in_viewport(ratio=1)
    assert page.get_by_text("Read log.txt").evaluate("title => title.scrollWidth <= title.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == width
