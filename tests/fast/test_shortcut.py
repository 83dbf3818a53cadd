"""The Dockerfile that an engine is given when it holds some stages as images."""

import pytest

from stackbuild.image.shortcut import text_of, with_images
from stackbuild.lock.staleness import current_lock
from stackbuild.render.dockerfile import render_stack
from stackbuild.stack.load import load


@pytest.mark.parametrize(
    "line",
    [
        "FROM {} AS next",
        "COPY --chown=1 --from={} /a /a",
        'RUN --network=none \\\n    --mount=type=bind,from={},target=/a \\\n    ["true"]',
    ],
)
def test_each_use_of_a_stage_becomes_its_image(line):
    assert with_images(line.format("python"), {"python": "1234"}) == line.format("1234")


@pytest.mark.parametrize(
    "line",
    [
        "FROM system AS python",
        "FROM python:3.12 AS other",
        "COPY --from=python:3.12-slim /a /a",
        'ENV OPTIONS="--from=python --mount=type=bind,from=python"',
        "RUN --network=none convert --from=python",
    ],
)
def test_other_text_stays(line):
    assert with_images(line, {"python": "1234"}) == line


def test_a_template_bears_only_on_the_stages_from_its_change_on():
    file = load("tf1.13-cu10.0")
    rendered = render_stack(file, current_lock(file))
    layers = [one for one in rendered.stages if one.is_of_layers]
    held = [stage for one in layers for stage in (rendered.ancestors(one)[-1], one)]
    text = rendered.dockerfile

    def changed_by(old, new):
        edited = text.replace(old, new)
        return [one.name for one in held if text_of(edited, one) != text_of(text, one)]

    assert changed_by("CMD ", "WORKDIR /srv\nCMD ") == []
    assert changed_by("AS python\n", "AS python\nENV A=b\n") == [one.name for one in held]
