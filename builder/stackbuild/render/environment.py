"""Jinja, as the templates expect it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2
import jinja2.bccache
import jinja2.sandbox

from stackbuild import shipped
from stackbuild.settings import home


class _Compiled(jinja2.FileSystemBytecodeCache):
    """Only ever a short cut: a folder that can't be written, or a damaged file, is no fault."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(Exception):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


def _assignments(values: Mapping[str, str]) -> str:
    """For ENV and LABEL. Within double quotes, only these characters mean anything."""

    def quoted(text: str) -> str:
        return '"' + re.sub(r'[\\"$]', r"\\\g<0>", re.sub(r"[\x00-\x1f]", " ", text)) + '"'

    return " \\\n    ".join(f"{name}={quoted(value)}" for name, value in values.items())


@cache
def template_environment(user_folder: Path) -> jinja2.Environment:
    own = jinja2.FileSystemLoader(shipped.TEMPLATES)
    user = jinja2.FileSystemLoader(user_folder, encoding="utf-8-sig")
    environment = jinja2.sandbox.SandboxedEnvironment(
        loader=jinja2.ChoiceLoader([jinja2.PrefixLoader({"stackbuild": own}), user, own]),
        bytecode_cache=_Compiled(str(home() / "compiled"), "%s"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["assignments"] = _assignments
    return environment
