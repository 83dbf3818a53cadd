import inspect
import json
import shutil
import sys
import typing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from engine_double import unopened
from stackbuild import api
from stackbuild.check import Question
from stackbuild.cli import main, make_app
from stackbuild.engine import embedded
from stackbuild.engine.docker import Docker
from stackbuild.engine.gpus import select_gpus
from stackbuild.engine.interface import Mount
from stackbuild.errors import InputError
from stackbuild.host import shipped
from stackbuild.host.gpus import Device, HostGpus
from stackbuild.oci.references import Reference
from stackbuild.probe.fitness import obstacles
from stackbuild.run.access import parse_mount
from stackbuild.run.container import with_account
from stackbuild.stack import values


@pytest.fixture
def cli(write, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stackbuild", *arguments])
        monkeypatch.setattr("signal.signal", lambda *arguments: None)
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


def test_list(cli, write):
    write("stacks/tf1.13-bad.yaml", "framwork: x")
    code, out, err = cli("list", "tf1.13*", "--json")
    (row,) = json.loads(out)
    expected = {"stack": "tf1.13-cu10.0", "framework": "tensorflow", "version": "1.13.1"}
    expected |= {"cuda": "10.0", "cudnn": "7.6.5", "python": "3.6.10"}
    assert (code, {key: row[key] for key in expected}) == (0, expected)
    assert "tf1.13-bad.yaml:1: unknown key" in err


def test_a_changed_stack_loses_its_level(cli, write):
    write("stacks/mine.yaml", "extends: tf1.13-cu10.0")
    assert api.list_stacks("mine")[0].verified == "rendered"
    shutil.copy(shipped.STACKS / "tf1.13-cu10.0.lock", "stacks/mine.lock")
    assert api.list_stacks("mine")[0].verified == "locked"


@pytest.mark.parametrize("command", [["build"], ["render"], ["lock", "--check"]])
def test_a_stale_lock_stops_with_the_command_that_mends_it(cli, write, command):
    write("stacks/mine.yaml", "extends: tf1.13-cu10.0\npip: [tqdm]")
    shutil.copy(shipped.STACKS / "tf1.13-cu10.0.lock", "stacks/mine.lock")
    code, out, err = cli(*command, "mine")
    assert (code, out) == (1, "")
    assert "Run `stackbuild lock mine`." in err


def test_locking_again_changes_nothing_and_needs_no_network(cli):
    assert cli("lock", "tf1.13-cu10.0")[1].endswith(": up to date\n")
    assert not Path("stacks").exists()


def test_build_refuses_what_cannot_work_before_it_looks_for_an_engine(cli, write):
    code, _, err = cli("build", write("s.yaml", "framework: tensorflow==1.12.0\ncuda: 10.0"))
    assert code == 1
    assert "9.0" in err


def test_check(cli):
    assert cli("check", "tf1.13-cu10.0")[0] == 0
    code, out, _ = cli("check", "tf1.13-cu10.0", "--gpu", "RTX 3090", "--json")
    assert (code, json.loads(out)["problems"][0]["part"]) == (1, "gpu")
    assert cli("check", "tensorflow==1.13.1", "--cuda", "10.1")[0] == 1
    assert "Did you mean tf1.13-cu10.0" in cli("check", "tf1.13-cu10")[2]
    assert "Did you mean tensorflow" in cli("check", "tensorflw==1.13")[2]


def test_check_judges_a_stack_as_build_does(cli, write):
    write("s.yaml", "framework: tensorflow>=1.11\nas_of: 2018-12-01")
    assert "1.12.0" in cli("check", "s.yaml")[1]


def test_new_writes_a_stack_that_checks_and_overwrites_nothing(cli, write):
    arguments = ("new", "tensorflow==1.13", "--gpu", "GTX 1060", "--driver", "418", "-o", "s.yaml")
    assert json.loads(cli(*arguments, "--json")[1])["cuda"] == "10.0"
    assert cli("check", "s.yaml", "--driver", "418")[0] == 0
    write("s.yaml", "mine")
    assert (cli(*arguments)[0], Path("s.yaml").read_text()) == (2, "mine")


def test_new_does_not_hide_a_shipped_stack(cli):
    cli("new", "tensorflow==1.13")
    assert [path.name for path in Path("stacks").iterdir()] == ["my-tf1.13-cu10.0.yaml"]


def test_exit_codes_of_bad_input_and_of_the_environment(cli, monkeypatch):
    assert cli("build", "nothing")[0] == 2
    assert cli("build", "tf1.13-cu10.0", "--engine", "lxc")[0] == 2
    monkeypatch.setenv("DOCKER_HOST", "tcp://127.0.0.1:1")
    code, _, err = cli("build", "tf1.13-cu10.0")
    assert (code, "Docker could not be reached" in err, "embedded" in err) == (3, True, False)
    code, out, _ = cli("doctor", "--json")
    assert (code, json.loads(out)["findings"][0]["status"]) == (3, "problem")


@pytest.mark.parametrize(
    ("system", "files", "has_uidmap", "advice"),
    [
        ("Darwin", {}, False, "Docker Desktop"),
        ("Linux", {}, False, "apt install uidmap"),
        ("Linux", {"etc/subuid": "other:1:1"}, True, "usermod --add-subuids"),
        (
            "Linux",
            {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"},
            True,
            "AppArmor",
        ),
        ("Linux", {"etc/subuid": "ada:100000:65536"}, True, None),
    ],
)
def test_where_the_embedded_engine_cannot_work(
    write, monkeypatch, system, files, has_uidmap, advice
):
    for name, text in files.items():
        write(name, text)
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("os.getuid", lambda: 1000, raising=False)
    monkeypatch.setattr("getpass.getuser", lambda: "ada")
    monkeypatch.setattr("shutil.which", lambda name: has_uidmap)
    obstacle = embedded.embedded_obstacle(Path())
    assert advice in obstacle if advice else obstacle is None


def test_ports_are_local_unless_asked_otherwise():
    assert values.port("8888") == "127.0.0.1:8888:8888"
    assert values.port("0.0.0.0:80:8888") == "0.0.0.0:80:8888"
    for wrong in ("0", "70000:1", "a:b"):
        with pytest.raises(InputError):
            values.port(wrong)


def test_mounts(tmp_path):
    assert parse_mount(f"{tmp_path}:/data:ro") == Mount(tmp_path, "/data", True)
    with pytest.raises(InputError, match=r"there is no .*Q:.data"):
        parse_mount("Q:/data")
    with pytest.raises(InputError, match="there is no"):
        parse_mount(f"{tmp_path}/typo:/data")


def test_the_caller_takes_the_place_of_whoever_had_their_id():
    passwd = b"root:x:0:0::/root:/bin/sh\nubuntu:x:1000:1000::/home/ubuntu:/bin/sh\n"
    assert with_account(passwd, "ada", 1000, "5::/h:/s").endswith(b"/sh\nada:x:1000:5::/h:/s\n")
    assert b"ubuntu" not in with_account(passwd, "ada", 1000, "")


@given(st.text("ab.:/@-_5", max_size=14))
def test_an_images_name_is_refused_or_reads_back(text):
    try:
        reference = Reference.parse(text)
    except InputError as error:
        assert text in str(error) or "://" in text or "@" in text
    else:
        assert Reference.parse(str(reference)) == reference


@pytest.mark.parametrize("gpus", ["T4, A100", "V100 H100", "GTX 1060/RTX 5090", "T4 and A100"])
def test_several_gpus_in_one_name_are_not_judged_by_the_first(cli, gpus):
    code, _, err = cli("check", "tensorflow==1.15", "--gpu", gpus)
    assert (code, "more than one GPU" in err) == (2, True)


def test_a_stack_is_judged_on_the_base_that_it_gets(cli):
    question = ("check", "torch2.5-cu12.4", "--gpu", "RTX 3090", "--driver", "535")
    code, out, _ = cli(*question)
    assert (code, "packages" in out) == (1, True)
    assert cli(*question, "--base", "packages")[0] == 0


def test_what_is_wrong_with_the_gpus_is_known_before_a_container_starts(monkeypatch):
    host = HostGpus(
        (Device(0, "GPU-a", "T4", "7.5", 1), Device(1, "GPU-b", "A100", "8.0", 1)), "535.1"
    )
    engine = unopened(Docker, offers_gpus=lambda: False)
    engine.gpu_advice = lambda: "Install nvidia-container-toolkit."
    toolkit, ampere = obstacles(Question("tensorflow==1.13.1"), ("all",), host, engine)
    assert "nvidia-container-toolkit" in toolkit
    assert ampere.startswith("It won't run on GPU 1")
    for visible, chosen in (("1", ("1",)), ("", ()), ("GPU-a", ("GPU-a",))):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert select_gpus(None, host, engine) == chosen
        assert select_gpus("all", host, engine) == ("all",)


@pytest.mark.parametrize("command", ["check", "render"])
def test_a_name_too_long_for_a_file_is_bad_input(cli, command):
    assert cli(command, "a" * 5000)[0] == 2


def test_the_public_functions_have_types_that_resolve():
    functions = list(filter(inspect.isfunction, (getattr(api, name) for name in api.__all__)))
    assert functions and all("return" in typing.get_type_hints(one) for one in functions)


def test_the_list_of_commands_cuts_no_summary_short():
    listing = CliRunner().invoke(make_app(), ["--help"], terminal_width=78).stdout
    assert "jupyter" in listing and "..." not in listing.partition("Commands:")[2]
