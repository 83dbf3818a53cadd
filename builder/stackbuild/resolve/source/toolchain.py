"""The compilers and tools of a source package's stage."""

from collections.abc import Sequence
from dataclasses import dataclass

from stackbuild.check import Choice
from stackbuild.errors import IncompatibleError
from stackbuild.facts.cuda import DEBIAN_TOOLKIT, nvcc_for, toolkit
from stackbuild.facts.recipes import recipe_values
from stackbuild.facts.versions import key, major, minor, within
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host.text import joined
from stackbuild.lock.model import Artifact, Compilation, in_order
from stackbuild.resolve import conda_layers
from stackbuild.resolve.apt.archive import Archive, Installed
from stackbuild.resolve.apt.system import debian
from stackbuild.resolve.base.image import ResolvedBase
from stackbuild.resolve.conda import Channels
from stackbuild.resolve.source.origins import Pinned, pin_file

_BAZEL = (
    "https://github.com/bazelbuild/bazel/releases/download/{0}/bazel-{0}-installer-linux-x86_64.sh"
)
_GCCS = (*map(str, range(20, 4, -1)), "4.9", "4.8", "4.7", "4.6")


@dataclass(frozen=True)
class Toolchains:
    """What the stack's image offers to compile with."""

    choice: Choice
    base: ResolvedBase
    channels: Channels
    glibc: str
    cuda_layer: Sequence[Artifact]
    cuda_wheels: Sequence[Artifact]  # the framework's wheels, if those bring CUDA
    pins: Sequence[Artifact]
    fetcher: Fetcher

    def request(self, one: Pinned, python_tools: Sequence[Artifact]) -> tuple[object, ...]:
        """All that decides the package's compilers and its apt and conda tools."""
        source, choice = one.source, self.choice
        return (
            (one.lock.name, one.needs_nvcc, _needs_gcc(one, python_tools)),
            (sorted(source.tools.items()), sorted(source.apt), bool(source.patches)),
            (choice.framework, choice.version, choice.cuda, choice.architectures),
            [pin.sha256 for pin in self.cuda_layer],
        )

    def as_before(self, one: Pinned, python_tools: Sequence[Artifact]) -> Compilation:
        """As `complete`, for a package whose `request` is that of the earlier lock."""
        assert one.previous
        kept = {key: getattr(one.previous, key) for key in ("gcc", "architectures", "toolchain")}
        tools = [tool for tool in one.previous.tools if tool.kind not in ("wheel", "sdist")]
        return one.lock.model_copy(update=kept | {"tools": in_order([*tools, *python_tools])})

    def complete(
        self, one: Pinned, debs: Installed, python_tools: Sequence[Artifact]
    ) -> Compilation:
        """The package's entry in the lock, with its tools. `debs` is what is installed where its
        stage starts."""
        name, source, debs = one.lock.name, one.source, debs.branch()
        who = f"compiling {name}"
        release = (self.choice.framework, self.choice.version)
        gcc, toolchain = None, []
        nvcc = self._nvcc_version(one) if one.needs_nvcc else None
        if _needs_gcc(one, python_tools):
            gcc = self._gcc(one, nvcc, debs)
            toolchain += debs.add((f"gcc-{gcc}", f"g++-{gcc}", "libc6-dev", "make", "patch"), who)
        if one.needs_nvcc:
            toolchain += self._nvcc(name, debs)
        its_own = recipe_values("apt", *release) if one.lock.is_framework else []
        tested = recipe_values("bazel", *release) if one.lock.is_framework else []
        bazel = source.tools.get("bazel") or next(iter(tested), None)
        apt = [*source.apt, *its_own]
        if source.patches:
            apt.append("patch")
        if bazel:
            apt.append("unzip")  # Bazel's installer is a zip file
        tools = [*debs.add(apt, who), *self._from_conda(one), *python_tools]
        tools += [self._bazel(bazel, one.previous)] if bazel else []
        architectures = self.choice.architectures if one.needs_nvcc else ()
        return one.lock.model_copy(
            update={"gcc": gcc, "architectures": architectures}
            | {"toolchain": in_order(toolchain), "tools": in_order(tools)}
        )

    def _gcc(self, one: Pinned, nvcc: str | None, debs: Installed) -> str:
        """The one asked for; else the distribution's own, or its newest that nvcc works with."""
        kit, asked = toolkit(nvcc) if nvcc else None, one.source.tools.get("gcc")
        newest = kit.max_gcc if kit else ""

        def offers(version: str) -> bool:
            try:
                debs.trial([f"g++-{version}"], "")
            except IncompatibleError:
                return False
            return True

        usual = debs.branch()
        usual.add(["g++"], f"compiling {one.lock.name}")
        own = [gcc for gcc in _GCCS if f"g++-{gcc}" in usual.present]
        wanted = [minor(asked) if key(asked) < (5,) else major(asked)] if asked else [*own, *_GCCS]
        fitting = [gcc for gcc in wanted if not newest or within(gcc, f"-{newest}")]
        if kit and kit.safe_gcc:
            fitting.sort(key=lambda gcc: key(gcc) > key(kit.safe_gcc))
        if found := next(filter(offers, fitting), None):
            return found
        need = f"gcc {asked}" if asked else "a gcc"
        if newest:
            need += f" that nvcc {nvcc} accepts ({newest} or older)"
        raise IncompatibleError(
            f"compiling {one.lock.name} needs {need}, and {self.base.lock.distribution} has "
            f"gcc {', '.join(filter(offers, _GCCS))}",
            fix="Choose one of those, or another `base`.",
        )

    def _nvcc_version(self, one: Pinned) -> str:
        base, cuda = self.base, minor(self.choice.cuda)
        nvcc = nvcc_for(cuda, base.lock.kind)
        if base.lock.image and base.toolchain is None and (base.cuda or key(cuda) < (12,)):
            nvcc = None
        # A framework asks for all that its headers offer, which an older CUDA's libraries lack.
        if not nvcc or (one.lock.is_framework and nvcc != cuda):
            other = "legacy" if key(cuda) < (11,) else "nvidia"
            raise IncompatibleError(
                f"compiling {one.lock.name} needs nvcc {cuda}, and this base has no source of it",
                fix=f"Use `base: {other}`; or set its `cuda: false`, if it can do without.",
            )
        return nvcc

    def _nvcc(self, name: str, debs: Installed) -> list[Artifact]:
        if self.base.toolchain is not None:
            return debs.add(self.base.toolchain, f"compiling {name}")
        cuda = minor(self.choice.cuda)
        if key(cuda) < (12,):
            archive = Archive(self.fetcher, debian(("main", "non-free")), self.pins)
            return archive.files(DEBIAN_TOOLKIT)
        kept = [*self.cuda_layer, *self.pins]
        packages, absent = conda_layers.solve_toolchain(self.channels, name, cuda, self.glibc, kept)
        if absent:
            self.fetcher.reporter.hint(
                f"conda-forge has no {joined(absent, 'or')} for CUDA {cuda}. If a package needs "
                "those headers to compile, use `base: nvidia`."
            )
        present = {artifact.name for artifact in self.cuda_layer}
        packages = conda_layers.not_in_wheels(packages, self.cuda_wheels)
        return [package for package in packages if package.name not in present]

    def _from_conda(self, one: Pinned) -> list[Artifact]:
        named = one.source.tools.items()
        specs = [f"{tool}={version}" for tool, version in named if tool not in ("gcc", "bazel")]
        solved = self.channels.solve(specs, glibc=self.glibc, previous=self.pins) if specs else {}
        return [package.artifact for package in solved.values()]

    def _bazel(self, version: str, previous: Compilation | None) -> Artifact:
        url = _BAZEL.format(version)
        tools = previous.tools if previous else ()
        kept = [tool for tool in tools if (tool.source, tool.file) == ("url", url)]
        found = kept[0] if kept else pin_file(url, "bazel", "file", self.fetcher)
        return found.model_copy(update={"version": version})


def _needs_gcc(one: Pinned, python_tools: Sequence[Artifact]) -> bool:
    return one.needs_nvcc or one.contents.compiles or any(tool.compiles for tool in python_tools)
