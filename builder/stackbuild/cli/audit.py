"""`audit`."""

from typing import Annotated

import typer

from stackbuild import api
from stackbuild.terminal import options
from stackbuild.terminal.output import Console, print_json, print_table


def audit(
    subject: Annotated[
        str, options.stack_argument(metavar="STACK|IMAGE|WHEEL", help="What to read.")
    ],
    gpu: options.Gpu = None,
    base: options.Base = None,
    engine: options.Engine = None,
    json: options.Json = False,
) -> None:
    """Read an image's or a wheel's binaries for libraries and GPUs."""
    found = api.audit(subject, gpus=gpu or (), base=base, engine=engine, reporter=Console())
    if json:
        print_json(found.as_json())
    else:
        print(f"{found.distribution} {found.version}" if found.distribution else subject)
        lists = {
            "SASS": found.sass,
            "PTX": found.ptx,
            "needs": found.needs,
            "missing": found.missing,
        }
        print_table([(f"  {name}", " ".join(values) or "none") for name, values in lists.items()])
        for package in found.compiled:
            print(f"{package.name}, compiled for this image")
            its = (package.sass, package.ptx, package.needs, package.missing)
            print_table(
                [(f"  {n}", " ".join(v) or "none") for n, v in zip(lists, its, strict=True)]
            )
        if found.gpu_table:
            rows = [
                (row.capability, row.support, ", ".join(row.examples)) for row in found.gpu_table
            ]
            print()
            print_table([("CAPABILITY", "RUNS", "SUCH AS"), *rows])
        for label, lines in (("note", found.notes), ("problem", found.problems)):
            for line in lines:
                print(f"{label}: {line}")
    raise typer.Exit(int(bool(found.problems)))
