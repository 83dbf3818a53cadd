"""A fleet as spreadsheets save it."""

import csv
import io
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from report_support import answers_in
from stackbuild.commands.report import report
from stackbuild.errors import InputError
from stackbuild.facts.cuda import toolkits
from stackbuild.facts.names import parse_gpu
from stackbuild.facts.versions import at_least
from stackbuild.stack.fleet import Machine, read_fleet
from stackbuild.stack.spreadsheet import driver_in

QUICK = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
HEAD = "name,gpus,driver\n"


def machine(name, gpus, driver, **fields):
    return Machine(name, tuple(map(parse_gpu, gpus)), driver, fields)


def test_the_manuals_example(write):
    manual = (Path(__file__).parents[2] / "docs/how-to/lab-machines.md").read_text(encoding="utf-8")
    assert read_fleet(write("f.csv", re.search(r"```csv\n(.*?)```", manual, re.DOTALL)[1])) == (
        machine("ada", ["RTX 3090"], "535.104.05", Room="214", Owner="Müller"),
        machine("attic", ["GTX 1060", "K80"], "418.39", Room="B1", Owner="IT"),
        machine("laptop", [], None),
    )


@pytest.mark.parametrize(
    "text",
    [
        'sep=;\nHost name;GPU(s);NVIDIA driver\na;"T4, 2x A100, 80 GB";535',
        "Our GPUs, by room\n\n,Machine,GPU 1,GPU 2,Driver\n,a,T4,A100,535.00\n,,,,\n",
        "name,gpus,driver\na,T4,535\n# the second card\nname,gpus,driver\na,A100,",
        'name | gpu | driver\n a | T4 + A100 | ="535"',
        'Driver,Node,GPU\n\'535,a,"T4\nA100"',
    ],
)
@pytest.mark.parametrize("name", ["f.csv", "f.txt"])
def test_layouts(write, name, text):
    assert read_fleet(write(name, text)) == (machine("a", ["T4", "A100"], "535"),)


def test_a_count_and_repeated_or_missing_headings_are_the_labs_own(write):
    text = "name,GPUs,GPU model,note,note,\na,2,T4,x,y,z\na,2,T4,w"
    own = {"GPUs": "2", "note": "x; w", "note (column 5)": "y", "(column 6)": "z"}
    assert read_fleet(write("f.csv", text)) == (machine("a", ["T4"], None, **own),)


@pytest.mark.parametrize(
    ("saved", "driver"),
    [
        *((text, "418.39") for text in ("418,39", "418.390", "41839", "41.839", "418.389999999")),
        *((text, "535.104.05") for text in ("53510405", "53.510.405", "53,510,405.00")),
        *(("4708201", "470.82.01"), ("384130", "384.130"), ("384,130", "384.130")),
        *(("418.4", "418.40"), ("430.09", "430.09"), ("440.100", "440.100"), ("535.0", "535")),
        *(("v440.10", "440.10"), ("535-server", "535"), ("N/A", None)),
    ],
)
def test_a_driver_that_was_taken_for_a_number(write, saved, driver):
    assert read_fleet(write("f.csv", f'{HEAD}a,T4,"{saved}"'))[0].driver == driver


@QUICK
@given(st.integers(340, 610), st.integers(1, 199), st.sampled_from(".,"))
def test_a_lost_zero_changes_no_verdict_in_silence(branch, second, point):
    typed = f"{branch}.{second:02}"
    try:
        read = driver_in(str(float(typed)).replace(".", point))
    except InputError as error:
        assert typed in error.message
    else:
        floors = [kit.min_driver for kit in toolkits().values()]
        assert [at_least(read, one) for one in floors] == [at_least(typed, one) for one in floors]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "no row has the headings"),
        ("a,T4,535", 1, "no row has the headings"),
        (HEAD, 1, "no machines"),
        ("\nname,gpus,drivr\na,T4,535", 2, "`drivr` may be"),
        ("name,gpus,driver,driver version\na,T4,535,470", 1, "two columns"),
        (f"{HEAD}a,T4,5.35E+07", 2, "has rounded"),
        (f"{HEAD}a,T4,440.1", 2, "may be 440.10 or 440.100"),
        (f"{HEAD}a,T4,5351", 2, "has turned"),
        (f"{HEAD}a,T4,12.2", 2, "CUDA version"),
        (f"{HEAD}a,T4,418,39", 2, "more cells"),
        (f'{HEAD}a,"T4\n",535\nb,"T4, RTX 3099",535', 4, "unknown GPU"),
        (f'{HEAD}a,"T4,535\nb,T4,535', 2, "not CSV"),
        (f"{HEAD}a,T4,535\n,A100,", 3, "merged"),
        (f"{HEAD}a,,535", 2, "names no GPU"),
        (f"{HEAD}a,T4,535\na,T4,470", 3, "listed twice"),
        (f"{HEAD}Zoë,T4,535".encode("cp1252"), 2, "not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_line(write, content, line, cause):
    with pytest.raises(InputError, match=rf"(?s)^f\.csv:{line}: .*{re.escape(cause)}"):
        read_fleet(write("f.csv", content))


def test_a_workbook_and_an_oversized_file_are_named_as_such(write):
    with pytest.raises(InputError, match="Save its sheet as CSV"):
        read_fleet(write("f.xlsx", b"PK\x03\x04"))
    with pytest.raises(InputError, match="at most"):
        read_fleet(write("f.csv", HEAD + "a,T4,535\n" * 200_000))


def test_the_labs_columns_stay_text_and_its_secrets_stay_out(write):
    note = "</script><b>=1+1"
    write("f.csv", f"name,gpu,note,BMC password,wiki\na,T4,\x1b{note},hunter2,https://u:pw@w.lab/a")
    page = report("site", "tf1.13-*", fleet="f.csv")
    fields = [["note", note], ["BMC password", "(hidden)"], ["wiki", "https://w.lab/a"]]
    assert answers_in(page)["machines"][0]["fields"] == fields
    assert note not in page.read_text(encoding="utf-8")


TEXT = st.text("ab,;|\"' é日", min_size=1, max_size=6).map(lambda text: f"x{text}x")
ROW = st.tuples(
    st.lists(st.sampled_from(["T4", "Tesla V100-SXM2-16GB", "8.6"]), max_size=2, unique=True),
    st.sampled_from(["535.104.05", "418.39", "470", None]),
    TEXT.filter(lambda text: "  " not in text),
)


@QUICK
@given(
    st.dictionaries(TEXT, ROW, min_size=1, max_size=4),
    st.permutations(range(4)),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.lists(st.sampled_from([[], [""] * 4]), max_size=2),
)
def test_however_it_is_saved_it_is_the_same_fleet(
    write, fleet, order, delimiter, quoting, line_end, encoding, blanks
):
    rows = [("name", "gpus", "driver", "note")]
    rows += [(name, ", ".join(gpus) or "none", *rest) for name, (gpus, *rest) in fleet.items()]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    for row in rows:
        writer.writerows([*blanks, [row[number] for number in order]])
    assert read_fleet(write("f.csv", text.getvalue().encode(encoding))) == tuple(
        machine(name, gpus, driver, note=note) for name, (gpus, driver, note) in fleet.items()
    )


PIECES = st.sampled_from(["a", "T4", "535", "418.4", "E+07", *',;"\n\r.\0#'])


@QUICK
@given(st.binary() | st.lists(PIECES | st.text(max_size=2)).map(lambda some: HEAD + "".join(some)))
def test_any_file_gives_machines_or_our_own_error(write, content):
    try:
        assert read_fleet(write("f.csv", content))
    except InputError as error:
        assert error.where.startswith("f.csv:")
