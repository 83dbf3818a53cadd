"""The probe from end to end: audit, then the CPU, then each GPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stackbuild.audit import Audit, audit_image
from stackbuild.engine.gpus import select_gpus
from stackbuild.engine.interface import Engine
from stackbuild.errors import HostError, InputError
from stackbuild.facts.gpus import architectures
from stackbuild.facts.names import known_gpus
from stackbuild.facts.versions import key
from stackbuild.host.gpus import HostGpus, detect
from stackbuild.probe.compare import Expectation, Marks, mark
from stackbuild.probe.fitness import Fitness
from stackbuild.probe.gpu import GpuFindings, probe_gpus
from stackbuild.probe.imports import PackageFindings, judge_packages
from stackbuild.probe.result import ProbeResult, Stage
from stackbuild.probe.runner import Runner
from stackbuild.probe.transcript import Transcript
from stackbuild.progress import SILENT, Reporter


def probe_image(
    engine: Engine,
    image: str,
    expectation: Expectation,
    *,
    stub: Callable[[], bytes],
    gpus: str | None = None,
    require_gpu: bool = False,
    audit: Audit | None = None,
    reporter: Reporter = SILENT,
) -> ProbeResult:
    """Faults of the image come back as `fail`. Faults of the machine raise HostError.

    `stub` gives the bytes of NVIDIA's stub of libcuda, `gpus` is the text of `--gpus`, and `audit`
    spares reading the image again.
    """
    found = engine.image(image)
    if found is None:
        raise InputError(f"{engine.name} has no image {image}.", fix="Build or pull it first.")
    host = HostGpus() if engine.remote or gpus == "none" else detect()
    selection = select_gpus(gpus, host, engine)

    if audit is None:
        reporter.step("Reading the image's binaries")
        audit = audit_image(engine, image, framework=expectation.framework, may_start=True)
    audited = _audit_stage(audit.for_gpus(known_gpus(expectation.gpus)))
    expectation = replace(expectation, framework=expectation.framework or audit.framework)

    # This runs after a failed audit too: the framework's own error is the best explanation.
    reporter.step("Computing on the CPU")
    runner = Runner(engine, image, found, expectation, audit.needs + audit.optional)
    transcript, imported = _compute_and_import(runner, stub(), reporter)
    cpu = _cpu_stage(runner, transcript, imported)

    if "fail" in (audited.status, cpu.stage.status):
        gpu = GpuFindings(Stage("skipped", "an earlier stage failed"))
    elif not selection:
        gpu = GpuFindings(Stage("skipped", why_no_gpu(gpus, host, engine)))
    else:
        fitness = Fitness(cpu.framework, cpu.versions, expectation.base, audit)
        gpu = probe_gpus(runner, selection, host, fitness, reporter)
        if gpu.stage.status == "pass" and imported.for_a_gpu:
            gpu, imported = _import_on_gpus(runner, selection, gpu, imported)
    if require_gpu and gpu.stage.status == "skipped":
        reason = f"--require-gpu was given, but nothing ran on a GPU: {gpu.stage.reason}"
        gpu = replace(gpu, stage=Stage("fail", reason))

    return ProbeResult(
        audit=audited,
        cpu=cpu.stage,
        gpu=gpu.stage,
        versions=cpu.versions,
        framework=cpu.framework,
        driver=gpu.driver,
        devices=gpu.devices,
        warnings=cpu.warnings + gpu.warnings,
        packages=imported.packages,
        fault=next((one.fault for one in transcript.failures.values() if one.fault), None),
    )


def _audit_stage(audit: Audit) -> Stage:
    if audit.problems:
        return Stage("fail", "\n".join(audit.problems))
    if audit.framework is None:
        return Stage("skipped", "it found no framework to read")
    parts = ["no library is missing"]
    if audit.sass:
        parts.append(f"it has kernels for {architectures(audit.sass)}")
    if audit.ptx:
        oldest = min(audit.ptx, key=key)
        parts.append(f"the driver can compile its kernels from {architectures([oldest])} on")
    return Stage("pass", "; ".join(parts))


def _compute_and_import(
    runner: Runner, stub: bytes, reporter: Reporter
) -> tuple[Transcript, PackageFindings]:
    """In two containers at once, since each starts with the slow import of the framework."""
    if (packages := runner.expectation.packages) == ():
        return _on_cpu(runner, stub), PackageFindings()
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(runner.importing, "packages", stub, packages=packages)
        transcript = _on_cpu(runner, stub)
        if "import" not in transcript.values:
            return transcript, PackageFindings()
        reporter.step("Importing the stack's packages")
        return transcript, judge_packages(report.result(), runner.import_seconds)


def _on_cpu(runner: Runner, stub: bytes) -> Transcript:
    transcript = runner.on_cpu(stub)
    start = transcript.values.get("start")
    # SIGILL, or the abort with which TensorFlow heads it off.
    if transcript.exit_code in (132, 134) and start and not start["avx"]:
        raise HostError(
            f"The probe {transcript.death} on a processor without AVX, which the framework needs. "
            "Emulation on Apple Silicon and some virtual machines lack it.",
            fix="Probe on an x86-64 machine, through DOCKER_HOST, or build with --no-probe.",
        )
    return transcript


def _cpu_stage(runner: Runner, transcript: Transcript, imported: PackageFindings) -> Marks:
    marks = mark(transcript, runner.expectation, runner.seconds("cpu"), imported.account)
    warnings = marks.warnings + imported.warnings
    return replace(marks, stage=_with_packages(marks.stage, imported), warnings=warnings)


def _with_packages(stage: Stage, imported: PackageFindings) -> Stage:
    if not imported.problems:
        return Stage(stage.status, "\n".join([stage.reason, *imported.skips]))
    earlier = [stage.reason] if stage.status == "fail" else []
    return Stage("fail", "\n".join(earlier + imported.problems))


def _import_on_gpus(
    runner: Runner, gpus: tuple[str, ...], gpu: GpuFindings, imported: PackageFindings
) -> tuple[GpuFindings, PackageFindings]:
    """The packages that asked for a GPU get their turn."""
    report = runner.importing("packages", None, gpus, packages=imported.for_a_gpu)
    again = judge_packages(report, runner.import_seconds)
    stage = Stage("pass", "\n".join(filter(None, [gpu.stage.reason, again.account])))
    results = {one.name: one for one in (*imported.packages, *again.packages)}
    return (
        replace(gpu, stage=_with_packages(stage, again)),
        replace(imported, packages=tuple(results.values())),
    )


def why_no_gpu(option: str | None, host: HostGpus, engine: Engine) -> str:
    if option is not None:
        return "--gpus none was given"
    if host.devices:
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    return "the remote engine offers no GPU" if engine.remote else "this machine has no NVIDIA GPU"
