import json
import re
from itertools import product
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from stackbuild.check.fit import as_asked
from stackbuild.cli import make_app
from stackbuild.commands.check import check, check_fleet
from stackbuild.errors import InputError
from stackbuild.facts.gpus import Gpu, all_gpus, generations
from stackbuild.stack.fleet import Machine, entry_of, read_fleet

SAMPLE = Path(__file__).parent / "formats" / "1.fleet.yaml"
QUICK = settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])


def run(*arguments):
    return CliRunner().invoke(make_app(["check"]), ["check", *map(str, arguments)])


def test_format_1_stays_readable():
    ada, node, _, attic, new, laptop = read_fleet(SAMPLE)
    assert ada == Machine("ada", (Gpu("GeForce RTX 3090", "8.6"),), "535.104.05")
    assert (node.name, node.driver) == ("node-01", "470.82.01")
    assert [gpu.capability for gpu in attic.gpus] == ["6.1", "3.7"]
    assert new.gpus == (Gpu("NVIDIA Graphics Device", "12.0"),)
    assert laptop == Machine("laptop", (), None)


def test_the_manuals_example_is_a_fleet(write):
    manual = (Path(__file__).parents[2] / "docs/how-to/lab-machines.md").read_text(encoding="utf-8")
    example = re.search(r"```yml\n(.*?)```", manual, re.DOTALL)[1]
    assert len(read_fleet(write("f.yaml", example))) == 3


@pytest.mark.parametrize(
    "gpus",
    ["gpu: A100", "GPUs: [4x A100, a100]", "gpus: 8 \u00d7 A100", "gpus: A100 x2", "gpus: 8.0"],
)
def test_gpus_as_people_write_them(write, gpus):
    (machine,) = read_fleet(write("f.yaml", f"machines:\n- name: a\n  {gpus}\n  driver: R535"))
    assert ([gpu.capability for gpu in machine.gpus], machine.driver) == (["8.0"], "535")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "no machines"),
        ("- {name: a, gpus: T4}", 1, "`machines:` is missing"),
        ("format: 2\nmachines: []\nracks: 3", 1, "unknown format"),
        ("machines:\n  a: {gpus: T4}", 1, "no machines"),
        ("machines:\n- a", 2, "`key: value` pairs"),
        ("machines:\n- name: a", 2, "lacks `gpus`"),
        ("machines:\n- gpus: T4", 2, "lacks `name`"),
        ("machines:\n- name: a\n  gpus: T4\n  drivr: 535", 4, "unknown key `drivr`"),
        ("machines:\n- name: a\n  gpus: T4\n  nvidia_driver: 535", 4, "mean `driver`"),
        ("machines:\n- name: a\n  gups: T4", 3, "mean `gpus`"),
        ("machines:\n- name: a\n  gpus: T4\n  gpu: L4", 4, "mean `gpus`"),
        ("machnes:\n- {name: a, gpus: T4}", 1, "mean `machines`"),
        ("machines:\n- name: a\n  gpus: T4\n  driver: 12.2", 4, "looks like a CUDA version"),
        ("machines:\n- name: a\n  gpus:\n  - T4\n  - RTX 3099", 5, "Did you mean"),
        ("machines:\n- name: a\n  gpus: T4, A100", 3, "Write a list"),
        ("machines:\n- name: a\n  gpus: 2x T4 + 2x A100", 3, "Write a list"),
        ("machines:\n- {name: a, gpus: T4}\n- {name: a, gpus: L4}", 3, "twice"),
        ('machines:\n- {name: "a\\e[2J", gpus: T4}', 2, "not a machine's name"),
        ("machines: []\n---\nmachines: []", 3, "one fleet"),
    ],
)
def test_a_fault_is_named_with_its_line(write, text, line, cause):
    with pytest.raises(InputError, match=rf"(?s)^f\.yaml:{line}: .*{re.escape(cause)}"):
        read_fleet(write("f.yaml", text))


def test_a_lab_may_keep_fields_of_its_own(write):
    entry = "{name: a, gpus: T4, driver: 535-server, room: 214, cpus: 64, owner: {name: Kim}}"
    fleet = read_fleet(write("f.yaml", f"lab: Vision\nmachines:\n- {entry}"))
    own = {"room": "214", "cpus": "64", "owner": "name: Kim"}
    assert fleet == (Machine("a", (Gpu("Tesla T4", "7.5"),), "535", own),)


def test_a_no_break_space_is_a_space(write):
    (machine,) = read_fleet(write("f.yaml", "machines:\n- name:\u00a0a\n  gpus:\u00a0T4\n"))
    assert machine == Machine("a", (Gpu("Tesla T4", "7.5"),), None)


PIECES = ["machines:", "\n- ", "\n  ", "name: ", "gpus: ", "driver: ", "format: ", "T4", *"[]{},5"]


@QUICK
@given(st.binary() | st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_any_file_gives_machines_or_our_own_error(write, content):
    try:
        assert read_fleet(write("f.yaml", content))
    except InputError as error:
        assert error.where.startswith("f.yaml")


@QUICK
@given(
    st.from_regex(r"[\w#:,&*!'\"\[{-]{1,8}", fullmatch=True).filter(str.isascii),
    st.sampled_from([*(gpu.name for gpu in all_gpus()), "Odd, Inc.: #1 [x]"]),
    st.sampled_from(list(generations())),
)
def test_an_entry_reads_back_with_the_drivers_own_capability(write, name, gpu, capability):
    entry = entry_of(name, [(gpu, capability)], "470.10")
    assert read_fleet(write("f.yaml", f"machines:\n  {entry}")) == (
        Machine(name, (Gpu(gpu, capability),), "470.10"),
    )


def test_every_cell_is_what_check_says(write):
    machines = {machine.name: machine for machine in read_fleet(SAMPLE)}
    fits = [fit for fit in check_fleet(SAMPLE, "tf2.10-*") if fit.gpu]
    assert [fit.runs for fit in fits] == ["native", "native", "native", "no", "no", "jit"]
    for fit in fits:
        gpu = next(gpu for gpu in machines[fit.machine].gpus if gpu.name == fit.gpu)
        alone = check(fit.stack, gpus=[as_asked(gpu.name, gpu.capability)], driver=fit.driver)
        assert fit.verdict == alone.verdict
        assert len(fit.reasons) == len(alone.problems or alone.notes)


def test_a_compiled_package_counts_for_the_gpus_that_it_is_compiled_for(write):
    write("f.yaml", "machines:\n- {name: a, gpus: [V100, A100, H100]}")
    source = "source:\n  ops:\n    git: https://example.org/ops\n    ref: v1\n    cuda: true"
    write("s.yaml", f"framework: torch==2.5.1\ncuda: 12.4\ngpus: [A100]\n{source}")
    fits = check_fleet("f.yaml", "s.yaml")
    assert [fit.runs for fit in fits] == ["no", "native", "jit"]
    assert [fit.verdict for fit in fits] == [check("s.yaml", gpus=[f.gpu]).verdict for f in fits]


def test_a_stack_is_judged_with_the_cuda_that_its_image_gets(write):
    write("f.yaml", "machines:\n- {name: a, gpus: V100, driver: 470.82.01}")
    write("stacks/loose.yaml", "framework: torch==2.5\nbase: packages")
    assert check_fleet("f.yaml", "torch==2.5")[0].runs == "native"  # the build for CUDA 11.8
    assert "CUDA 12.4 needs driver" in check_fleet("f.yaml", "loose")[0].reasons[0]
    assert check("loose", gpus=["V100"], driver="470.82.01").verdict == "incompatible"


def test_where_only_the_base_is_in_the_way_it_says_so(write):
    write("f.yaml", "machines:\n- {name: a, gpus: RTX 3090, driver: 535}")
    assert "`--base packages`" in check_fleet("f.yaml", "torch2.5-cu12.4")[0].reasons[0]
    assert check_fleet("f.yaml", "torch2.5-cu12.4", base="packages")[0].runs == "native"


def test_the_table_shares_a_column_among_like_machines(write):
    result = run("tf1.13-cu10.0", "--fleet", SAMPLE)
    rows = [re.split(r"  +", line) for line in result.stdout.splitlines()]
    assert rows[0] == ["MACHINE", "ada", "node-01 +1", "attic", "attic", "new", "laptop"]
    assert rows[3] == ["tf1.13-cu10.0", "no", "native", "native", "native", "no", "no"]
    assert "Ampere" in result.stdout
    assert result.exit_code == 1


def large_fleet(write):
    kinds = product(["K80", "V100", "RTX 3090"], ["410.48", "450.80.02", "470.82.01", "535", "550"])
    rows = (f"n{n},{gpu},{driver},B{n % 2}" for n, (gpu, driver) in enumerate([*kinds] * 40))
    return write("f.csv", "\n".join(["name,gpus,driver,room", *rows]))


def test_a_large_fleet_gets_a_row_for_each_run_of_drivers_with_the_same_answers(write):
    result = run("tf2.10-cu11.2", "--fleet", large_fleet(write), "--base", "packages")
    rows = [re.split(r"  +", line) for line in result.stdout.splitlines()]
    assert rows[:4] == [
        ["MACHINE", "GPU", "DRIVER", "tf2.10-cu11.2", "ROOM"],
        ["n0 +39", "Tesla K80", "410.48", "no", "B0 +1"],
        ["n1 +79", "Tesla K80", "450.80.02 to 470.82.01", "native", "B1 +1"],
        ["n3 +79", "Tesla K80", "535 to 550", "no", "B1 +1"],
    ]
    assert result.stdout.count("needs driver 450.80.02 or newer") == 1
    assert "  n3, n18, n33, n48 and 76 more (Tesla K80, driver 535 to 550)" in result.stdout
    assert result.exit_code == 1


def test_many_stacks_on_a_large_fleet_fit_on_a_page_and_json_has_every_machine(write):
    lines = run("tf*", "--fleet", large_fleet(write)).stdout.splitlines()
    assert len(lines) < 40
    assert max(map(len, lines)) <= 120
    fits = json.loads(run("tf*", "--fleet", "f.csv", "--json").stdout)
    of_first = [one for one in fits if one["machine"] == "n0"]
    assert len(fits) == 600 * len(of_first)
    assert [*fits[0]] == [
        "stack",
        "machine",
        "gpu",
        "driver",
        "runs",
        "verdict",
        "reasons",
        "fields",
    ]
    marks = next(line for line in lines if line.startswith("n0 ")).split()[-len(of_first) :]
    assert [mark[0] for mark in marks] == [
        {"native": "N", "jit": "J", "no": "-"}[one["runs"]] for one in of_first
    ]


def test_a_glob_passes_if_each_gpu_has_a_stack_and_leaves_a_broken_one_out(write):
    write("stacks/my-old.yaml", "framework: tensorflow==1.13.1")
    write("stacks/my-new.yaml", "framework: tensorflow==2.10.1")
    write("stacks/my-bad.yaml", "framwork: x")
    result = run("my-*", "--fleet", SAMPLE, "--json")
    assert {row["stack"] for row in json.loads(result.stdout)} == {"my-old", "my-new"}
    assert (result.exit_code, "Leaving out my-bad" in result.stderr) == (0, True)


@pytest.mark.parametrize("subject", ["jax[cuda12]", "torch==2.*"])
def test_a_requirement_is_not_taken_for_a_glob(write, subject):
    assert {fit.stack for fit in check_fleet(SAMPLE, subject)} == {subject}


@pytest.mark.parametrize(
    "arguments", [[], ["--fleet", SAMPLE, "--gpu", "T4"], ["--fleet", SAMPLE, "nothing*"]]
)
def test_bad_arguments(write, arguments):
    assert isinstance(run(*arguments).exception, InputError)


@pytest.mark.parametrize(
    ("name", "capabilities"),
    [
        ("GeForce GTX 860M", ["3.0", "5.0"]),
        ("GeForce GTX 860M (sm_50)", ["5.0"]),
        ("Titan X", ["5.2", "6.1"]),
    ],
)
def test_a_name_that_several_cards_share_stands_for_all(write, name, capabilities):
    (machine,) = read_fleet(write("fleet.yaml", f"machines: [{{name: a, gpus: [{name}]}}]"))
    assert [gpu.capability for gpu in machine.gpus] == capabilities
