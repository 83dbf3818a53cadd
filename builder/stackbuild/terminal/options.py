"""Options that several commands share."""

import re
from typing import Annotated, Any

from typer import Argument, Option

from stackbuild import api


def stack_argument(help: str, metavar: str = "STACK") -> Any:
    """One that the shell completes with the names of stacks."""
    return Argument(help=help, metavar=metavar, autocompletion=_complete)


def _complete(incomplete: str) -> list[str]:
    # Bash puts a completion on the command line unquoted, and a stack may come from a stranger.
    plain = (name for name in api.stack_names() if re.fullmatch(r"\w[\w.+-]*", name))
    return [name for name in plain if name.startswith(incomplete)]


Stack = Annotated[str, stack_argument("A stack's name or path.")]
Stacks = Annotated[list[str], stack_argument("Names, globs or paths of stacks.", "STACK...")]
Image = Annotated[str, stack_argument("A stack, or any image.", "STACK|IMAGE")]
Apt = Annotated[bool, Option("--apt", help="They are apt's packages.")]
Conda = Annotated[bool, Option("--conda", help="They are conda's packages.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Base = Annotated[
    str | None,
    Option(
        metavar="BASE",
        help="nvidia, packages, legacy or an image, with a lock and a tag of its own.",
    ),
]
Engine = Annotated[
    str | None,
    Option(
        metavar="ENGINE", help="docker, podman, embedded or apptainer. [env: STACKBUILD_ENGINE]"
    ),
]
Registry = Annotated[
    str | None,
    Option(help="Where images are published. [env: STACKBUILD_REGISTRY]", metavar="HOST[/PREFIX]"),
]
Require = Annotated[
    str | None,
    Option(
        help="The level that a push needs: probed-cpu or probed-gpu. [env: STACKBUILD_REQUIRE]",
        metavar="LEVEL",
    ),
]
Gpus = Annotated[
    str | None, Option(metavar="GPUS", help="all, none, or indexes or UUIDs with commas.")
]
Cuda = Annotated[
    str | None, Option(metavar="VERSION", help="The toolkit's or wheel's CUDA, not nvidia-smi's.")
]
Cudnn = Annotated[str | None, Option(metavar="VERSION", help="The cuDNN version.")]
Python = Annotated[str | None, Option(metavar="VERSION", help="The Python version.")]
Gpu = Annotated[
    list[str] | None, Option(metavar="NAME", help="A GPU's name or compute capability. Repeatable.")
]
Driver = Annotated[
    str | None, Option(metavar="VERSION", help="The NVIDIA driver's version, such as 535.")
]
Mounts = Annotated[
    list[str] | None,
    Option("--mount", "-v", metavar="FOLDER[:PLACE][:ro]", help="Mount it. Repeatable."),
]
Variables = Annotated[
    list[str] | None,
    Option("--env", "-e", metavar="NAME[=VALUE]", help="Set it, or pass yours on. Repeatable."),
]
Network = Annotated[
    str | None, Option(metavar="NAME", help="The engine's network: host, none, ...")
]
PreferHome = Annotated[
    bool, Option("--prefer-home", help="Let packages in the stack's home hide locked ones.")
]
Agree = Annotated[
    bool | None,
    Option(
        "--agree/--no-agree",
        help="Give the stack its outside folders, your variables and logins, or go on without.",
        show_default=False,
    ),
]
