"""Which published image a name or a requirement means, and why none will do."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from stackbuild.errors import IncompatibleError, InputError
from stackbuild.facts.names import parse_framework
from stackbuild.fetch.registry import DeniedError
from stackbuild.host.gpus import WITHOUT_GPU
from stackbuild.image.find import current_inputs
from stackbuild.oci.references import variant_of
from stackbuild.publish.history import WithdrawnError
from stackbuild.publish.location import PINNED
from stackbuild.publish.published import Published
from stackbuild.publish.registry import LabRegistry
from stackbuild.publish.suitability import Hardware, Suitability, judge, matches, ranked
from stackbuild.render import labels
from stackbuild.stack.catalogue import UnknownStackError
from stackbuild.stack.load import load


def choose(lab: LabRegistry, text: str, base: str | None, machine: Hardware) -> Suitability:
    refusal = None
    try:
        named = _named(lab, text, base)
    except DeniedError as error:  # GHCR's word for a repository that does not exist, too
        named, refusal = None, error
    if named and (fit := judge(named, machine)).runs:
        return fit
    published = lab.latest()
    if named:
        raise _unsuitable(judge(named, machine), published, machine)
    try:
        request = parse_framework(text)
    except InputError:
        raise refusal or _unknown(text, base, published, lab) from None
    offered = (image for image in published if matches(image, request) and _is_on(image, base))
    if not (fits := ranked(offered, machine)):
        raise _unknown(text, base, published, lab)
    if not fits[0].runs:
        raise _unsuitable(fits[0], published, machine)
    target = f"for {machine}" if str(machine) else "with no GPU to judge by"
    lab.reporter.notice(f"The best of {len(fits)} {target} is {fits[0].image.name}.")
    return fits[0]


def _named(lab: LabRegistry, text: str, base: str | None) -> Published | None:
    """A stack's image: that of the tag given, else of the user's own stack file, else the last."""
    if (pinned := PINNED.fullmatch(text)) and not Path(text).is_file():
        return lab.find(pinned["name"], pinned["digest"] or pinned["tag"])
    try:
        file = load(text, base)
    except UnknownStackError:
        file = None
    name = file.name if file else text
    inputs = current_inputs(file) if file and not file.location.shipped else None
    state = "not published"
    try:
        if inputs and (exact := lab.find(name, inputs)):
            return exact
    except WithdrawnError as error:
        lab.reporter.notice(error.message)
        state = "withdrawn"
    image = lab.latest_of(name, lambda each: _is_on(each, base))
    if image and inputs:
        lab.reporter.notice(f"{name} is {state} as you have it, so this is its latest.")
    if image and not base and image.tag != "latest":
        lab.reporter.notice(f"{name} is published only as built with --base {_base(image)}.")
    return image


def _base(image: Published) -> str:
    return str(labels.described(image.labels)["base"])


def _is_on(image: Published, base: str | None) -> bool:
    if not base or image.tag == variant_of(base):
        return True
    own = _base(image)
    return own == base or (base == "nvidia" and own.startswith("docker.io/nvidia/cuda:"))


def _unsuitable(
    fit: Suitability, published: Sequence[Published], machine: Hardware
) -> IncompatibleError:
    framework = fit.image.framework
    kin = ranked((image for image in published if image.framework == framework), machine)
    if kin and kin[0].runs and not kin[0].doubts:
        fix = f"This one does: `stackbuild pull {kin[0].image.name}`."
    else:
        options = [f'--gpu "{card.name}"' for card in machine.cards]
        if machine.driver:
            options.append(f"--driver {machine.driver}")
        command = " ".join(["stackbuild new", framework, *options])
        fix = f"No published image of {framework} is known to. To build one, run `{command}`."
    fix += " Nothing was downloaded."
    if not machine.needs_all:
        fix += f" {WITHOUT_GPU}"
    return IncompatibleError(
        "\n  ".join([f"{fit.image.stack} does not run on {machine}:", *fit.objections]),
        fix=fix,
    )


def _unknown(
    text: str, base: str | None, published: Sequence[Published], lab: LabRegistry
) -> InputError:
    nearest = difflib.get_close_matches(text, sorted({each.name for each in published} - {text}), 1)
    see = f"See `stackbuild list --registry {lab.registry}`."
    on_base = f" on the base {base}" if base else ""
    return InputError(
        f"{lab.registry} has no image of {text}{on_base}",
        fix=f"Did you mean {nearest[0]}? {see}" if nearest else see,
    )
