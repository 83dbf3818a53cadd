"""Resolving source packages together with those from the index."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from stackbuild.check import Choice
from stackbuild.errors import IncompatibleError
from stackbuild.facts.recipes import recipe_values
from stackbuild.lock.model import Artifact, Reason
from stackbuild.resolve.pypi.request import Request, Rules
from stackbuild.resolve.pypi.resolver import Resolved
from stackbuild.resolve.source.contents import declaration, write_sdist
from stackbuild.resolve.source.origins import Pinned


@dataclass(frozen=True)
class StandIns:
    pinned: Sequence[Pinned]
    requirements: Sequence[str]

    def request(self, request: Request) -> Request:
        """A source package takes the place of a `pip` entry of its name."""
        framework = list(request.framework)
        compiled = {one.lock.name for one in self.pinned}
        user = [text for text in request.user if Requirement(text).name not in compiled]
        for one, requirement in zip(self.pinned, self.requirements, strict=True):
            (framework if one.lock.is_framework else user).append(requirement)
        return replace(request, framework=framework, user=user)

    def rules(self, rules: Rules) -> Rules:
        """With the build tools that each had in the earlier lock."""
        earlier = {
            _name(one): one.lock.archive.model_copy(
                update={
                    "name": _name(one),
                    "version": one.lock.version,
                    "tools": one.previous.tools,
                }
            )
            for one in self.pinned
            if one.previous and rules.previous
        }
        return replace(rules, previous={**rules.previous, **earlier})

    def split(self, resolved: Resolved) -> tuple[Resolved, dict[str, tuple[Artifact, ...]]]:
        """What the index is to bring, and the Python packages that build each source. Among those
        may be other sources."""
        found = {artifact.name: artifact for artifact in (*resolved.framework, *resolved.user)}
        tools = {one.lock.name: found[_name(one)].tools for one in self.pinned}
        ours = {name for one in self.pinned for name in (one.lock.name, _name(one))}

        def others(artifacts: Sequence[Artifact]) -> tuple[Artifact, ...]:
            return tuple(artifact for artifact in artifacts if artifact.name not in ours)

        kept = replace(
            resolved,
            framework=others(resolved.framework),
            user=others(resolved.user),
            reasons=self._reasons(resolved.reasons),
        )
        return kept, tools

    def _reasons(self, found: Mapping[str, Reason]) -> dict[str, Reason]:
        """Under the packages' own names, and with no trace of the stand-ins' temporary files."""
        real = {_name(one): one.lock.name for one in self.pinned}
        reasons = {}
        for name, reason in found.items():
            needed_by = []
            for who, text in reason.needed_by:
                is_stand_in = name in real and "@" in text
                shown = f"{real[name]} from source" if is_stand_in else text
                needed_by.append((real.get(who, who), shown))
            if name in real:
                reasons[real[name]] = Reason(
                    needed_by=tuple(needed_by), held_by=("pin", "its entry under `source`")
                )
            elif name not in real.values():
                reasons[name] = Reason(needed_by=tuple(needed_by), held_by=reason.held_by)
        return reasons


@contextmanager
def stand_ins(pinned: Sequence[Pinned], choice: Choice) -> Iterator[StandIns]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = (_write(Path(scratch), one, choice) for one in pinned)
        linked = [
            f"{_name(one)} @ {path.as_uri()}" for one, path in zip(pinned, paths, strict=True)
        ]
        try:
            yield StandIns(pinned, linked)
        except IncompatibleError as error:
            link = rf" ?@ {re.escape(Path(scratch).as_uri())}/[^\s,;`]+"
            message = re.sub(link, " from source", error.message)
            unknown = [one.lock.name for one in pinned if one.lock.version == "0"]
            hints = [
                f"Give {name} a `version`: its files state none."
                for name in unknown
                if name in message
            ]
            # The same error goes on, since a conflict holds its proof.
            fix = re.sub(link, "", error.fix or "")
            error.message, error.fix = message, " ".join([*hints, fix]).strip()
            error.args = (message,)
            raise


def _name(one: Pinned) -> str:
    return "tensorflow-source" if one.lock.recipe == "tensorflow" else one.lock.name


def _write(folder: Path, one: Pinned, choice: Choice) -> Path:
    declared = one.contents.declared
    requires = () if one.source.no_deps else declared.requires
    tools = [*declared.build_requires, *one.source.build_requires]
    if one.lock.is_framework:
        tools += recipe_values("pip", choice.framework, choice.version)
    else:
        tools += (tool for tool in one.native.build_requires if tool not in one.source.tools)
    if one.lock.recipe == "tensorflow":
        # Its setup.py computes its requirements, so those of the release's own wheel are taken.
        requires = (f"tensorflow=={one.lock.version}",)
    files = declaration(requires, tools, declared.build_imports)
    return write_sdist(folder, _name(one), one.lock.version, files)
