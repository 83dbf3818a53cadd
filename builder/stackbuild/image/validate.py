"""A probe, and its record on this machine."""

from dataclasses import replace
from typing import TYPE_CHECKING

from stackbuild.audit import LABEL, Audit
from stackbuild.engine.gpus import chosen_devices, select_gpus
from stackbuild.engine.interface import Engine, Image
from stackbuild.explain import advice
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import driver_stub
from stackbuild.host.gpus import HostGpus, detect
from stackbuild.image.find import shell_hint
from stackbuild.image.records import CPU, Record, Records
from stackbuild.lazy import lazy_module
from stackbuild.oci.references import local_repository
from stackbuild.plan import named_packages
from stackbuild.probe import Expectation, ProbeResult
from stackbuild.probe.result import CodeStage, ProbeError, Stage
from stackbuild.probe.runner import Runner
from stackbuild.probe.stages import probe_image, why_no_gpu
from stackbuild.render import labels
from stackbuild.render.labels import TITLE
from stackbuild.stack.load import StackFile

if TYPE_CHECKING:
    from stackbuild.probe import code as code_stage
else:
    code_stage = lazy_module("stackbuild.probe.code")


def record_of(engine: Engine, image: Image, records: Records) -> Record | None:
    """None for someone else's image, and for one derived from ours, which inherits our labels."""
    inputs = image.labels.get(labels.INPUTS, "")
    if not inputs.isalnum():
        return None
    if record := records.get(inputs, image.handle):
        return record
    # With our tag and no record, it came by `docker load`, or the cache has been emptied.
    tagged = engine.image(f"{local_repository(image.labels.get(TITLE, ''))}:{inputs}")
    if not tagged or tagged.handle != image.handle:
        return None
    record = Record(image.handle, engine.config_digest(image))
    records.put(inputs, record)
    return record


def hardware_of(selection: tuple[str, ...], host: HostGpus) -> str:
    """The key of a probe in a record."""
    devices = [device.uuid for device in chosen_devices(selection, host)] or selection
    return " ".join([*devices, str(host.driver)]) if selection else CPU


def probe_and_record(
    engine: Engine,
    image: Image,
    fetcher: Fetcher,
    *,
    gpus: str | None,
    file: StackFile | None = None,
    require_gpu: bool = False,
    audit: "Audit | None" = None,
    reuse: bool = False,
    has_compiled: bool = False,
) -> ProbeResult:
    """With `reuse`, an earlier pass of this image on the same GPUs and driver stands.

    The code of `file` is asked about each time and never recorded: others may share the image.
    """
    expectation = Expectation(**labels.described(image.labels), has_compiled=has_compiled)
    if file:
        expectation = replace(expectation, packages=named_packages(file.stack))
    result = _of_the_image(engine, image, expectation, fetcher, gpus, require_gpu, audit, reuse)
    if not (file and file.stack.code):
        return result
    if not (result.versions.framework and result.versions.python):
        return replace(result, code=CodeStage("skipped", "the framework can't be imported"))
    runner, stub = Runner(engine, image.handle, image, expectation), driver_stub(fetcher)
    code = code_stage.probe_code(runner, file, result.versions.python, stub, fetcher.reporter)
    return replace(result, code=code)


def _of_the_image(
    engine: Engine,
    image: Image,
    expectation: Expectation,
    fetcher: Fetcher,
    gpus: str | None,
    require_gpu: bool,
    audit: "Audit | None",
    reuse: bool,
) -> ProbeResult:
    records, inputs = Records(fetcher.home), image.labels.get(labels.INPUTS, "")
    record = record_of(engine, image, records)
    host = detect()
    selection = select_gpus(gpus, host, engine)
    hardware = hardware_of(selection, host)
    earlier = record.probes.get(hardware) if record else None
    # A GPU that was busy then may be free now, and a remote engine's may have changed.
    if (
        reuse
        and earlier
        and {one["name"] for one in earlier.get("packages", ())} >= set(expectation.packages or ())
        and (not selection or (earlier["level"] == "probed-gpu" and not engine.remote))
    ):
        result = ProbeResult.from_json(earlier)
        if selection:
            return result
        return replace(result, gpu=Stage("skipped", why_no_gpu(gpus, host, engine)))

    # Only after a pass here: the label is without the audit's problems.
    if audit is None and record and record.probes and LABEL in image.labels:
        audit = Audit.from_label(image.labels[LABEL])
    result = probe_image(
        engine,
        image.handle,
        expectation,
        stub=lambda: driver_stub(fetcher),
        gpus=gpus,
        require_gpu=require_gpu,
        audit=audit,
        reporter=fetcher.reporter,
    )
    if record:
        records.put(inputs, _after(record, result, hardware, require_gpu))
    return result


def _after(record: Record, result: ProbeResult, hardware: str, require_gpu: bool) -> Record:
    if result.image_passed:
        return record.after_pass(hardware, result.as_json())
    reason = "\n  ".join(_failures(result)) or f"cpu: {result.cpu.reason}"
    if result.cpu.status != "pass" or result.audit.status == "fail":
        return record.after_failure(CPU, reason)
    # That there was no GPU to satisfy --require-gpu is no fault of the image.
    if require_gpu and all(device.status != "fail" for device in result.devices):
        return record
    return record.after_failure(hardware, reason)


def _failures(result: ProbeResult) -> list[str]:
    failed = {name: s.reason for name, s in result.stages.items() if s.status == "fail"}
    return [f"{name}: {reason}".replace("\n", "\n    ") for name, reason in failed.items()]


def failed_probe(stack: str, image: Image, result: ProbeResult, engine: Engine) -> ProbeError:
    tags = "No tag was moved."
    if image.names:
        tags = "It keeps its earlier tags, but will not be run, exported or pushed."
    return ProbeError(
        "\n  ".join([f"the image of {stack} failed its probe:", *_failures(result)]),
        result,
        fix=f"{probe_advice(result)}\n{tags} {shell_hint(image, engine)}".lstrip(),
    )


def failed_code(file: StackFile, result: ProbeResult) -> ProbeError:
    """For an image that passed, and lacks what the code uses."""
    return ProbeError(
        "\n  ".join([f"the code of {file.name} won't run in its image:", *_failures(result)]),
        result,
        fix=f"The image is tagged, and can be run.\n{result.code.advice}".rstrip(),
    )


def probe_advice(result: ProbeResult) -> str:
    """What `explain` makes of the stages that failed, and how to mend the stack."""
    own = (stage for name, stage in result.stages.items() if name != "code")
    lines = [advice("\n".join(stage.reason for stage in own if stage.status == "fail"))]
    if result.code.advice:
        lines.append(result.code.advice)
    elif any(package.status == "fail" for package in result.packages):
        lines.append("To look for versions that work, run `stackbuild build` with `--fix`.")
    return "\n".join(filter(None, lines))
