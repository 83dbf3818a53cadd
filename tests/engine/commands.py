"""Running stackbuild and the engine's own command line as a user does."""

import json
import os
import shlex
import subprocess
import sys


def stackbuild(
    *arguments, env=None, expect=0, program=(sys.executable, "-m", "stackbuild"), **more
):
    done = subprocess.run(
        [*program, *arguments], env=os.environ | (env or {}), capture_output=True, text=True, **more
    )
    assert done.returncode == expect, done.stderr
    return done


def build(*arguments, **more):
    (result,) = json.loads(stackbuild("build", "--json", "--gpus=none", *arguments, **more).stdout)
    return result


def native(engine, *arguments, check=True):
    command = [*shlex.split(engine.command), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=check).stdout


def run(stack, *command):
    return stackbuild("run", "--gpus=none", stack, "--", *command).stdout.strip()
