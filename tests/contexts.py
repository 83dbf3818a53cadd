"""Rendered locks that are made by hand."""

from stackbuild.render.dockerfile import Rendered
from stackbuild.render.inputs import BuildStage


def of_one_step(dockerfile, step):
    return Rendered(dockerfile, (BuildStage(None, None, (step,)),))
