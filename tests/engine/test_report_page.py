"""The report in a real browser."""

import shlex
import shutil
from pathlib import Path

import pytest

from engine import lab, registries
from stackbuild.commands.check import check
from stackbuild.commands.report import report

pytestmark = pytest.mark.long
FLEET = Path(__file__).parents[1] / "fast" / "formats" / "1.fleet.yaml"
CONTRASTS = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((c) => c / 255).map((c) => c <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05);
  const behind = (one) => {
    const colour = getComputedStyle(one).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(one.parentElement) : colour;
  };
  return [...document.body.querySelectorAll("*")].filter((one) => one.offsetParent).map((one) => {
    const ratio = light(getComputedStyle(one).color) / light(behind(one));
    return [...one.childNodes].some((node) => node.data?.trim()) ? Math.max(ratio, 1 / ratio) : 21;
  });
}"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return report(tmp_path_factory.mktemp("site"), "t*", fleet=FLEET).as_uri()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed: apt install chromium")
    with playwright.sync_playwright() as started:
        yield started.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, address):
    """Opens the page offline. It may log no error, and load nothing but itself."""
    complaints, contexts = [], []

    def open_page(choice="", **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda one: one.url.startswith(address) or complaints.append(one.url))
        page.goto(f"{address}#{choice}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []


def test_a_picked_machine_shows_the_labs_own_columns_as_text(browser, tmp_path):
    (fleet := tmp_path / "f.csv").write_text("name,gpu,<i>owner\na,T4,<img src=x>\nb,K80,")
    page = browser.new_page()
    page.goto(report(tmp_path, "tf1.13-*", fleet=fleet).as_uri())
    page.click(".machines [value=a]")
    assert page.inner_text("#about").split("\n") == ["<i>owner", "<img src=x>"]
    page.click(".machines [value=b]")
    assert page.is_hidden("#about")
    page.close()


def row(page, stack):
    return page.locator(".entries > li").filter(has=page.get_by_text(stack, exact=True))


@pytest.mark.parametrize(
    ("gpu", "driver"), [("GTX 1060", "418"), ("RTX 3090", "535"), ("RTX 5090", "580"), ("A100", "")]
)
def test_what_is_shown_is_what_check_says_of_the_command_shown(visit, gpu, driver):
    page = visit()
    page.select_option("#gpu", gpu)
    page.select_option("#driver", driver)
    for group, passes in (("#fitting", True), ("#unfit", False)):
        commands = page.locator(f"{group} .command code").all_text_contents()
        assert commands or not passes
        for command in commands:
            _, _, stack, *base = command.split()
            found = check(stack, gpus=[gpu], driver=driver or None, base=base[1] if base else None)
            assert (found.verdict != "incompatible") == passes, command
    assert page.inner_text("#summary").startswith(f"{page.locator('#fitting > li').count()} of ")


def test_a_keyboard_does_it_all_and_the_address_keeps_the_choice(visit):
    page = visit(permissions=["clipboard-read", "clipboard-write"])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "ada (RTX 3090, driver 535.104.05)" in page.inner_text("#summary")
    assert "Ampere" in row(page, "tf1.13-cu10.0").inner_text()
    assert not row(page, "tf1.13-cu10.0").locator(".command").is_visible()
    for _ in range(5):
        page.keyboard.press("Tab")
    for typed in ("GTX 1060", "418", "Tensor"):
        page.keyboard.type(typed)
        page.keyboard.press("Tab")
    assert page.locator('[aria-pressed="true"]').count() == 0
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_role("status").get_by_text("Copied").wait_for(state="attached")
    first = page.locator("#fitting .command code").first.text_content()
    assert page.evaluate("navigator.clipboard.readText()") == first
    assert first.startswith("stackbuild build tf")
    shown = page.inner_text("#fitting .name >> nth=0"), page.inner_text("#summary")
    page.get_by_role("link", name="Verified").click()
    page.reload()
    assert (page.inner_text("#fitting .name >> nth=0"), page.inner_text("#summary")) == shown
    assert shown[1].endswith("GTX 1060 with driver 418")


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [320, 768, 1280])
def test_it_is_legible_at_any_width(visit, scheme, width):
    page = visit("machine=new", viewport={"width": width, "height": 700}, color_scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert min(page.evaluate(CONTRASTS)) >= 4.5


def test_the_pull_command_of_a_published_image_works_on_another_machine(browser, tmp_path):
    with registries.running(tmp_path) as served, lab.machine() as ci, lab.machine() as desk:
        registry = f"{served.host}/lab"
        for name, kind in (("old", lab.OLD_TF), ("new", lab.NEW_TORCH)):
            ci.make(name, layers=(name,), kind=kind)
            ci.run("push", name, "--registry", registry)
        desk.run("report", tmp_path / "site", "--registry", registry)
        page = browser.new_page()
        page.goto((tmp_path / "site/index.html").as_uri() + "#gpu=A100&driver=535")
        assert page.inner_text("#summary") == "1 of 2 images fits A100 with driver 535"
        assert "probed-cpu" in row(page, "new").inner_text()
        # These images are too small to probe.
        machine = ("--gpu", "A100", "--driver", "535", "--no-probe")
        for group, code in (("#fitting", 0), ("#unfit", 1)):
            command = shlex.split(page.text_content(f"{group} .command code"))
            desk.run(*command[1:], *machine, expect=code)


def test_an_address_from_another_report_chooses_nothing(visit):
    page = visit("machine=gone&gpu=Voodoo&driver=1&framework=caffe")
    assert row(page, "tf1.13-cu10.0").is_visible()
    assert page.locator("main .badge").count() == 0


def test_without_a_script_it_is_still_a_list(visit):
    page = visit(java_script_enabled=False)
    assert "stackbuild build tf1.13-cu10.0" in page.inner_text("#fitting")
    assert not page.is_visible("#picker")
