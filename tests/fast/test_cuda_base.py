import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fast.test_render import linter
from stackbuild.commands.base import base
from stackbuild.cuda_base.fidelity import differences
from stackbuild.cuda_base.lock import render_tag
from stackbuild.cuda_base.tag import parse_tag
from stackbuild.errors import IncompatibleError, InputError, StaleLockError
from stackbuild.host import shipped
from stackbuild.lock.model import read_lock

TAG = "10.0-cudnn7-runtime-ubuntu18.04"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("10.0-cudnn7-runtime", "10.0-cudnn7-runtime"),
        (f"nvidia/cuda:{TAG}", TAG),
        (f"docker.io/nvidia/cuda:{TAG}@sha256:{'0' * 64}", TAG),
        (f"FROM --platform=linux/amd64 nvcr.io/nvidia/cuda:{TAG} AS build\r\n", TAG),
        ("10.0.130-cuDNN7-runtime-Ubuntu18.04", TAG),
        ("nvidia/cuda:8.0", "8.0-devel"),
        ("9.0-base", "9.0-base"),
    ],
)
def test_spellings(text, name):
    assert parse_tag(text).name == name


@pytest.mark.parametrize(
    ("text", "ubuntu", "from_conda"),
    [
        ("9.2-cudnn7-runtime-ubuntu16.04", "16.04", True),
        ("10.2-cudnn8-runtime", "18.04", True),
        ("10.1-cudnn8-runtime", "18.04", False),
        ("10.0-cudnn7-devel", "18.04", False),
        ("9.0-cudnn7-runtime", "16.04", False),
        ("6.5-devel", "14.04", False),
    ],
)
def test_what_conda_lacks_comes_from_nvidia(text, ubuntu, from_conda):
    tag = parse_tag(text)
    assert (tag.cuda.ubuntu, not tag.packages_obstacle) == (ubuntu, from_conda)


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("nvidia/cuda:latest", InputError, "one CUDA after another"),
        ("ubuntu:18.04", InputError, "not a tag of nvidia/cuda"),
        ("10.0-cudnn7-base", InputError, "no `base` tag holds cuDNN"),
        ("10.0-cudnn8-runtime", IncompatibleError, "Use cudnn7"),
        ("10.0-runtime-centos7", IncompatibleError, "ubuntu18.04 or ubuntu16.04"),
        ("9.3-runtime", IncompatibleError, "6.5 to 10.2"),
        (
            "11.2.0-cudnn8-runtime-ubuntu18.04",
            IncompatibleError,
            "11.2.2-cudnn8-runtime-ubuntu18.04",
        ),
        ("11.0-base", IncompatibleError, "FROM nvidia/cuda:11.0.3-base-ubuntu20.04"),
    ],
)
def test_what_cannot_be_rebuilt_says_what_can(text, error, words):
    with pytest.raises(error, match=words):
        parse_tag(text)


PIECES = ["nvidia/cuda:", "10.0", "7.5", "12.4", ".1", "-cudnn", "7", "-base", "-ubuntu18.04", "\n"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join))
def test_any_text_is_a_tag_or_one_of_our_errors(text):
    with suppress(InputError, IncompatibleError):
        tag = parse_tag(text)
        assert parse_tag(tag.name) == tag


def test_a_wrong_base_or_lock_stops_it_before_any_engine_starts(write):
    with pytest.raises(IncompatibleError, match="no nvcc"):
        base("10.0-devel", base="packages")
    with pytest.raises(InputError, match="`packages` or `legacy`"):
        base(TAG, base="nvidia")
    with pytest.raises(StaleLockError, match="--offline"):
        base(TAG, offline=True)
    write(f"stacks/nvidia-cuda-{TAG}.lock", (shipped.STACKS / "tf1.13-cu10.0.lock").read_bytes())
    with pytest.raises(StaleLockError, match="another tag"):
        base(TAG)


def test_the_dockerfile_is_clean_and_leaves_opt_conda_free(write):
    tag, lock = parse_tag(TAG), read_lock(Path(__file__).with_name("formats") / "1.lock")
    rendered = render_tag(tag, lock)
    assert [(step.name, step.run[2:]) for step in rendered.steps[1:]] == [
        ("conda", ()),
        ("conda", ()),
        ("cuda", ("cuda",)),
        ("python", ("conda",)),
        ("record", ("record",)),
    ]
    assert rendered.steps[4].files["prefix.txt"] == b"/opt/python\n"
    assert "Debian 12, not Ubuntu 18.04" in next(differences(tag, lock))
    command = [linter("hadolint"), write("Dockerfile", rendered.dockerfile)]
    assert subprocess.run(command, capture_output=True, text=True).stdout == ""
