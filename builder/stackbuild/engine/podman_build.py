"""The command line of a Podman build."""

import os

from stackbuild.engine.interface import PLATFORM, BuildJob, release
from stackbuild.epoch import EPOCH


def arguments(job: BuildJob, version: str) -> list[str]:
    """All but the context."""
    words = ["build", "--layers", "--pull=never", f"--network={'host' if job.network else 'none'}"]
    words += [f"--platform={PLATFORM}", "--identity-label=false", "--http-proxy=false"]
    if release(version) >= (5, 6):
        words += [f"--source-date-epoch={EPOCH}", "--rewrite-timestamp"]
        words += ["--jobs=2"]  # side stages beside the main one, as BuildKit has them
    else:
        words += [f"--timestamp={EPOCH}"]
    words += [f"--build-arg={key}={value}" for key, value in job.args.items()]
    words += [f"--label={key}={value}" for key, value in job.labels.items()]
    return words + ["--no-cache"] * job.no_cache + [f"--target={job.stage}"] * bool(job.stage)


def environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key != "SOURCE_DATE_EPOCH"}
