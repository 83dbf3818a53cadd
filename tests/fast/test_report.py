import re
from pathlib import Path

import pytest

from report_support import REGISTRY, answers_in, published
from stackbuild.commands import report as command
from stackbuild.commands.check import check
from stackbuild.commands.report import report
from stackbuild.errors import InputError
from stackbuild.facts.gpus import generations
from stackbuild.publish.suitability import judge_of
from stackbuild.report.answers import branches

FLEET = Path(__file__).parent / "formats" / "1.fleet.yaml"


def text_of(page):
    body = page.read_text(encoding="utf-8").partition("<body>")[2].partition("<footer>")[0]
    return re.sub("<[^>]*>", "", body)


def test_the_page_holds_the_verdicts_of_check_and_claims_no_more_than_the_level(write):
    write("stacks/mine.yaml", "framework: tensorflow==2.10.1")
    page = report("site", "mine", fleet=FLEET)
    assert [path.name for path in Path("site").iterdir()] == ["index.html"]
    assert "Verifiedrendered" in text_of(page) and "Size\N{EN DASH}" in text_of(page)
    answers = answers_in(page)
    cases = {("3.0", ""): "no", ("6.1", "440"): "no", ("8.6", "470"): "native", ("9.0", ""): "jit"}
    for (gpu, driver), runs in cases.items():
        (index,) = answers["grid"][gpu][driver]
        verdict = check("mine", gpus=[gpu], driver=driver or None).verdict
        assert answers["fits"][index][:2] == [runs, verdict]
    assert [one["name"] for one in answers["machines"]][-2:] == ["attic", "new"]


def test_each_gpu_is_offered_the_drivers_that_have_it():
    assert all(map(branches, generations()))
    assert (branches("3.7")[-1], branches("6.1")[-1], branches("8.9")[0]) == ("470", "580", "520")


def test_a_configured_registry_is_shown_on_request(write, monkeypatch):
    images = [published("torch", "pytorch", "2.5.1", "12.4", "probed-gpu", tag="packages")]
    monkeypatch.setattr(command, "list_published", lambda *arguments, **keywords: images)
    monkeypatch.setenv("STACKBUILD_REGISTRY", REGISTRY)
    text = text_of(report("site", published=True))
    assert f"stackbuild pull torch:packages --registry {REGISTRY}" in text
    assert "Download1.23 GB" in text and "Verifiedprobed-gpu" in text
    assert "stackbuild build tf1.13-cu10.0" in text_of(report("site", "tf1.13-cu10.0"))


def test_a_published_image_is_judged_by_its_own_binaries():
    official = judge_of(published("a", "tensorflow", "1.15.5", "10.0"))
    compiled = judge_of(published("a", "tensorflow", "1.15.5", "10.0", sass=("6.1",)))
    fork = judge_of(published("a", "tensorflow", "1.15.5", "11.8", sass=("8.6",), ptx=("8.6",)))
    assert [official(gpu, "535").runs for gpu in ("6.1", "7.0", "8.6")] == ["native"] * 2 + ["no"]
    assert [compiled(gpu, "535").runs for gpu in ("6.1", "7.0")] == ["native", "no"]
    assert [fork(gpu, "535").runs for gpu in ("7.0", "8.6", "9.0")] == ["no", "native", "jit"]
    assert fork("8.6", "440").runs == "no"
    assert judge_of(published("a", "caffe", "1.0", "8.0"))("6.1", None).verdict == "untested"


def test_names_stay_text(write, monkeypatch):
    name = "</script><img src=x> $(id)"
    images = [published(name, name, name, "10.0")]
    monkeypatch.setattr(command, "list_published", lambda *arguments, **keywords: images)
    write("f.yaml", f"machines:\n- {{name: '{name}', gpus: T4}}")
    page = report("site", fleet="f.yaml", registry=REGISTRY)
    assert "<img" not in page.read_text(encoding="utf-8")
    assert "pull &#39;&lt;/script&gt;&lt;img src=x&gt; $(id)&#39;" in text_of(page)
    assert answers_in(page)["machines"][0]["name"] == name


def test_nothing_is_lost(write):
    write("site/index.html", "mine")
    for folder, cause in (("site", "did not write it"), ("site/index.html", "is a file")):
        with pytest.raises(InputError, match=cause):
            report(folder)
    assert Path("site/index.html").read_text() == "mine"
    with pytest.raises(InputError, match="no stack matches"):
        report("other", "nothing*")
    assert not Path("other").exists()


def test_stacks_that_differ_only_in_packages_share_their_verdicts(write):
    write("stacks/my-a.yaml", "framework: tensorflow==1.13.1\npip: [tqdm]")
    write("stacks/my-b.yaml", "framework: tensorflow==2.10.1")
    write("stacks/my-c.yaml", "framework: tensorflow==1.13.1\npip: [six]")
    answers = answers_in(report("site", "my-*"))
    column = answers["grid"]["8.6"][""]
    assert len(column) == 2
    runs = [answers["fits"][column[judge]][0] for judge in answers["judges"]]
    assert runs == ["native", "no", "no"]  # the newest first
