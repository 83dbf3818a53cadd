"""The manual agrees with the program, and with itself."""

import re
import runpy
from pathlib import Path

import pytest

from stackbuild import api
from stackbuild.cli import COMMANDS
from stackbuild.stack.model import Stack

TOP = Path(__file__).parents[2]
PAGES = {
    page.relative_to(TOP).as_posix(): page.read_text(encoding="utf-8")
    for page in (*TOP.glob("*.md"), *TOP.glob("docs/**/*.md"))
}
STACKS = [
    example
    for text in PAGES.values()
    for example in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    if not example.startswith(("name:", "    secrets:"))  # a workflow, or a part of one
]


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("example", STACKS, ids=lambda text: text.partition("\n")[0])
def test_each_example_is_a_stack_that_can_work(write, example):
    if not re.search("^(framework|extends):", example, re.MULTILINE):
        example += "extends: tf1.13-cu10.0"
    assert api.check(write("example.yaml", example)).verdict != "incompatible"


@pytest.mark.parametrize("name", PAGES)
def test_each_link_leads_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name]):
        target = (TOP / name).parent / path if path else TOP / name
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_first_page_lists_every_other():
    listed = {f"docs/{path}" for path in re.findall(r"\]\((.*?)\)", PAGES["docs/README.md"])}
    assert {name for name in PAGES if name.startswith("docs/")} - listed == {"docs/README.md"}


@pytest.mark.parametrize(
    ("page", "names"), [("commands", COMMANDS), ("stack-file", Stack.model_fields)]
)
def test_the_reference_has_a_row_for_each(page, names):
    rows = re.findall(r"^\| `(\w+)", PAGES[f"docs/reference/{page}.md"], re.MULTILINE)
    assert not set(names) - set(rows)


def test_the_contributing_page_names_every_package():
    packages = {path.parent.name for path in TOP.glob("builder/stackbuild/*/__init__.py")}
    assert not packages - set(re.findall(r"`(\w+)/`", PAGES["docs/contributing.md"]))


def test_the_python_reference_is_current():
    page = runpy.run_path(str(TOP / "bin/describe_api.py"))["page"]()
    assert PAGES["docs/reference/python-api.md"] == page, "Run bin/describe_api.py."
