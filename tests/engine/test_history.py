"""History, withdrawals and signatures, with cosign and a real registry. Nothing is built."""

import base64
import ctypes
import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from engine import lab, registries
from engine.lab import KEY_PASSWORD, revise
from servers import Handler, serve
from stackbuild import api
from stackbuild.api import UntrustedError, WithdrawnError
from stackbuild.fetch.registry import Remote
from stackbuild.image.find import find_image
from stackbuild.progress import Reporter
from stackbuild.publish import cosign, history, tags
from stackbuild.run.container import asked_for, on_image

long = pytest.mark.long


class Notices(Reporter, list):
    def notice(self, message):
        self.append(message)

    def __str__(self):
        return "\n".join(self)


@pytest.fixture(scope="module")
def program():
    return lab.cosign_program()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return lab.make_keys(tmp_path_factory.mktemp("keys"), "lab", "other")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with registries.running(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="module")
def pair(program):
    with lab.machine() as one, lab.machine() as other:
        yield one, other


class Lab:
    """`ci` signs and `desk` verifies. `keyless` and `trusting` are the same two without keys."""

    def __init__(self, pair, keys, registry):
        self.registry = registry
        self.keyless, self.trusting = (each.but(STACKBUILD_REGISTRY=registry) for each in pair)
        self.ci = self.keyless.but(STACKBUILD_SIGNING_KEY=keys / "lab.key", **KEY_PASSWORD)
        self.stranger = self.ci.but(STACKBUILD_SIGNING_KEY=keys / "other.key")
        self.desk = self.trusting.but(STACKBUILD_PUBLIC_KEY=keys / "lab.pub")

    def push(self, revision, by=None, name="train", **how):
        revise(by or self.ci, name, revision, with_lock=True)
        with (by or self.ci).inside():
            return api.push(name, **how)

    def pull(self, name="train", by=None):
        self.notices = Notices()
        with (by or self.desk).inside():
            return api.pull(name, probe=False, reporter=self.notices)

    def withdraw(self, name, by=None, **how):
        with (by or self.ci).inside():
            return api.withdraw(name, **how)

    def forget(self):
        """The desk becomes a machine that has never seen this registry."""
        shutil.rmtree(self.desk.folder / "home/history", ignore_errors=True)

    @contextmanager
    def tampered(self, name="train"):
        """The history, for someone who may push and has no key."""
        with self.keyless.inside(), lab.lab_registry(self.keyless) as opened:
            yield opened.history(name, push=True)

    def tag(self, tag, digest):
        with self.tampered() as held:
            held.remote.put_manifest(tag, held.remote.stored_manifest(digest))


@pytest.fixture
def site(pair, keys, served, request):
    prefix = "".join(filter(str.isalnum, request.node.name.lower()))[-40:]
    return Lab(pair, keys, f"{served.host}/{prefix}")


@pytest.fixture(scope="module")
def signed(pair, keys, served):
    """Two signed revisions. A test may add to them, and puts back the tags that it moves."""
    made = Lab(pair, keys, f"{served.host}/signed")
    made.old, made.new = made.push(1), made.push(2)
    return made


def hash_of(result):
    return result.reference[-16:]


def event_tags(served, site, kind):
    held = served.tags(f"{site.registry.partition('/')[2]}/train")
    return [tag for tag in tags.events(held) if tag.kind == kind]


@long
def test_withdrawing_and_going_back_with_no_key(site, served):
    ci, desk = site.keyless, site.trusting
    first, second, third = (site.push(number, ci) for number in (1, 2, 3))
    site.push(2, ci, rollback=True)
    before = served.tags(f"{site.registry.partition('/')[2]}/train")

    done = ci.run("withdraw", "train", "--reason", "NaN on\nthe V100")
    assert done.stdout.endswith(f"now gets {first.reference}.\n")  # not the one rolled back from
    assert site.pull(by=desk).id == first.id
    assert "NaN on the V100" in str(site.notices)
    for name in (f"train:{hash_of(second)}", f"train@{second.digest}"):
        with pytest.raises(WithdrawnError, match="NaN on the V100"):
            site.pull(name, desk)
    with ci.inside():
        assert api.pull("train", probe=False).id == first.id  # though its stack file is the second
        assert [image.id for image in api.list_published()] == [first.id]
        with pytest.raises(WithdrawnError, match="--undo"):
            api.push("train", rollback=True)
    assert not site.withdraw("train", ci, reason="NaN on the V100").changed

    lines = desk.run("list", "--history", "train").stdout.splitlines()
    assert [line[:16] for line in lines[1:4]] == [hash_of(x) for x in (third, second, first)]
    assert "probed-cpu" in lines[2] and lines[2].endswith("latest, withdrawn")
    assert [line[17:].split(" on ")[0] for line in lines[5:]] == [
        "was withdrawn",
        "was made latest",
    ]
    with desk.inside():
        newest = api.list_history("train")[0]
    assert abs(datetime.now(UTC) - newest.published) < timedelta(minutes=5)

    assert site.withdraw(first.reference, ci, reason="too").latest is None
    with pytest.raises(WithdrawnError, match="list --history train"):
        site.pull(by=desk)
    assert site.withdraw("train", ci, undo=True).changed
    assert site.pull(by=desk).id == second.id
    assert before.items() <= served.tags(f"{site.registry.partition('/')[2]}/train").items()


def test_a_machine_that_has_heard_of_a_withdrawal_says_so_when_it_runs_the_image(site):
    ci, desk = site.keyless, site.trusting
    site.push(1, ci)
    name = f"train:{hash_of(site.push(2, ci))}"
    site.pull(by=desk)

    def said_by_run():
        site.pull(by=desk)
        with desk.engine() as engine:
            found = find_image(name, None, engine, notices := Notices())
            on_image(asked_for(()), found, "none", engine, notices)
        return str(notices)

    site.withdraw(name, ci, reason="NaN on the V100")
    assert "NaN on the V100" in said_by_run()
    site.withdraw(name, ci, undo=True)
    assert "withdrawn" not in said_by_run()


def test_plain_cosign_accepts_the_image_and_its_attestations(signed, program, keys):
    def verify(command, key, *more):
        options = [f"--key={keys / key}", "--insecure-ignore-tlog", *more, signed.new.reference]
        return subprocess.run([program, command, *options], capture_output=True, text=True)

    def predicate(kind):
        done = verify("verify-attestation", "lab.pub", f"--type={kind}")
        assert done.returncode == 0, done.stderr
        return json.loads(base64.b64decode(json.loads(done.stdout)["payload"]))["predicate"]

    assert signed.new.digest in verify("verify", "lab.pub").stdout
    assert verify("verify", "other.pub").returncode
    assert "tensorflow-gpu" in [each["name"] for each in predicate("cyclonedx")["components"]]
    assert predicate("urn:stackbuild:probe:1")["probes"] == [{"level": "probed-cpu"}]
    pulled = signed.pull()
    assert (pulled.id, pulled.verified, signed.new.signed) == (signed.new.id, True, True)


def test_a_moved_tag_is_refused(signed, served):
    old, new = signed.old, signed.new
    since = len(served.requests())
    signed.tag("latest", old.digest)  # a signed image, and of this very stack
    signed.tag(hash_of(new), old.digest)
    signed.tag("packages", new.digest)
    for name, cause in {
        "train": "moved without the key",
        f"train:{hash_of(new)}": "under another tag",
        "train:packages": "signed, but not as the packages",
    }.items():
        with pytest.raises(UntrustedError, match=cause):
            signed.pull(name)
    assert not served.downloads(since) & {*served.layers(old.digest), *served.layers(new.digest)}
    with pytest.raises(api.BuildError, match="moved without the key"):
        signed.push(1)  # an old checkout would otherwise sign the stranger's rollback
    assert signed.push(2).moved
    assert signed.pull().id == signed.pull(f"train:{hash_of(new)}").id == new.id


def test_a_forged_level_is_not_believed(signed):
    inputs = hash_of(signed.new)
    signed.tag(str(tags.Claim.of(inputs, signed.new.id, "probed-gpu")), signed.new.digest)
    with signed.tampered() as held, lab.lab_registry(signed.keyless) as opened:
        forged = opened.find("train", inputs)
        held.add_publication(forged, held.remote.manifest(inputs), [], None)
    assert (forged.level, signed.pull().level) == ("probed-gpu", "probed-cpu")
    assert "A tag claims probed-gpu" in str(signed.notices)
    with pytest.raises(api.BuildError, match="probed-gpu is required"):
        signed.push(2, require="probed-gpu")


def test_no_signature_and_another_key_are_refused(site, keys, tmp_path):
    unsigned = site.push(1, site.keyless)
    said = site.desk.run("pull", "train", "--no-probe", expect=1).stderr
    assert f"{unsigned.reference} was refused: it is not signed" in said
    site.push(2, site.stranger)
    with pytest.raises(UntrustedError, match="signed with another key"):
        site.pull()
    with site.desk.inside():
        assert api.list_published() == []
        assert [bool(one.refusal) for one in api.list_history("train")] == [True, True]
    assert not site.pull(by=site.desk.but(STACKBUILD_PUBLIC_KEY="none")).verified
    both = "".join((keys / name).read_text() for name in ("lab.pub", "other.pub"))
    (tmp_path / "both").write_text(both, "utf-16", newline="\r\n")
    assert site.pull(by=site.desk.but(STACKBUILD_PUBLIC_KEY=tmp_path / "both")).verified


def test_a_withdrawal_can_be_neither_forged_nor_undone_without_the_key(signed, served):
    old, new = signed.old, signed.new
    with pytest.raises(api.InputError, match="is signed, and this machine has no signing key"):
        signed.withdraw("train", signed.keyless, reason="forged")
    signed.withdraw("train", signed.stranger, reason="forged")
    assert signed.pull().id == new.id
    assert "Ignoring a withdrawal" in str(signed.notices)

    signed.withdraw("train", reason="first")
    signed.withdraw("train", undo=True)
    signed.withdraw("train", reason="second")
    signed.withdraw("train", signed.stranger, undo=True)
    (_, restored), withdrawn = (event_tags(served, signed, k) for k in ("restored", "withdrawn"))
    replayed = replace(restored, milliseconds=restored.milliseconds + 10**7)
    signed.tag(str(replayed), restored.digest)
    signed.tag(str(withdrawn[0]), old.digest)  # to write over a tag is all that a pusher can do
    assert signed.pull().id == old.id

    stored = served.folder / "blobs/docker/registry/v2/repositories/signed/train/_manifests/tags"
    shutil.rmtree(stored / str(withdrawn[0]))  # as the registry's administrator can
    with pytest.raises(WithdrawnError, match="second"):
        signed.pull(new.reference)
    signed.forget()
    assert signed.pull().id == new.id  # the limit that the manual states
    signed.withdraw("train", undo=True)


@long
def test_signatures_hold_for_one_repository(signed, site, served):
    """Everything is copied to another prefix, as another project's `train` could be."""
    stored = served.folder / "blobs/docker/registry/v2/repositories"
    shutil.copytree(stored / "signed", stored / site.registry.partition("/")[2])
    assert site.pull(signed.old.reference.rpartition("/")[2], site.trusting).id == signed.old.id
    with pytest.raises(UntrustedError, match="for another repository"):
        site.pull()


@long
def test_what_a_stranger_pushed_is_signed_only_on_request(site):
    planted = site.push(1, site.keyless)
    signer = site.trusting.but(STACKBUILD_SIGNING_KEY=site.ci.env["STACKBUILD_SIGNING_KEY"])
    signer = signer.but(**KEY_PASSWORD)
    name = f"train:{hash_of(planted)}"
    signer.make("train", ["honest"], inputs=hash_of(planted))
    with signer.inside():
        with pytest.raises(UntrustedError, match="train was not signed"):
            api.push(name)
        api.pull(name, probe=False)
        signer.record("train", "probed-cpu")
        with pytest.raises(UntrustedError, match="--sign-pulled"):
            api.push(name)
    shutil.rmtree(signer.folder / "stacks", ignore_errors=True)
    with pytest.raises(UntrustedError):
        site.pull()
    with signer.inside():
        assert api.push(name, sign_pulled=True).signed
        assert site.pull().id == planted.id
        signer.record("train", "probed-gpu")
        assert api.push(name).status == "raised"
    assert site.pull().level == "probed-gpu"
    with pytest.raises(api.InputError, match="latest is signed"):
        site.push(2, site.keyless)


@long
def test_plain_cosign_does_not_take_a_withdrawal_for_a_signature(site, served, program, keys):
    planted = site.push(1, site.keyless)
    site.withdraw("train", reason="not ours")
    (tag,) = event_tags(served, site, "withdrawn")
    with site.tampered() as held:
        image, remote = held.remote.manifest("latest"), held.remote
        bundle = remote.blob(served.layers(tag.digest)[0])
        remote.attach(image, [remote.artifact(cosign.BUNDLE, bundle, image)])
    options = [f"--key={keys / 'lab.pub'}", "--insecure-ignore-tlog", planted.reference]
    done = subprocess.run([program, "verify", *options], capture_output=True, text=True)
    assert done.returncode and "digest" in done.stderr


@long
def test_build_pulls_neither_an_unsigned_nor_a_withdrawn_image(site, monkeypatch):
    def builds(*given):
        raise NotImplementedError

    monkeypatch.setattr("stackbuild.image.build.assemble", builds)
    site.keyless.make("wanted", ["wanted"])
    with site.keyless.inside():
        api.push("wanted")
    site.withdraw("wanted", site.keyless, reason="slow")
    site.desk.check_out("wanted")
    for machine, cause in ((site.desk, "not signed"), (site.trusting, "slow")):
        with machine.inside(), pytest.raises(NotImplementedError):
            api.build("wanted", probe=False, reporter=(notices := Notices()))
        assert "Building wanted here" in str(notices) and cause in str(notices)


@long
def test_a_killed_push_is_finished_and_junk_stops_nobody(site, monkeypatch):
    def dying(self, tag, manifest):
        if tag == "latest":
            raise KeyboardInterrupt
        put(self, tag, manifest)

    first, put = site.push(1), Remote.put_manifest
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Remote, "put_manifest", dying)
        site.push(2)
    second = site.push(2)
    with site.tampered() as held:
        remote = held.remote
        index = remote.stored_manifest(first.digest.replace(":", "-"))
        junk = [remote.artifact(cosign.BUNDLE, text) for text in (b"\xff", b"[]", b"{}")]
        for manifest in (index, remote.manifest("latest"), *junk):
            for kind in ("latest", "withdrawn", "published"):
                tag = tags.EventTag(10**13 - 1, hash_of(second), kind, manifest.digest)
                remote.put_manifest(str(tag), manifest)
    assert site.pull().id == site.pull(by=site.trusting).id == second.id
    assert site.push(3).moved


@long
def test_an_image_with_no_history_is_pushed_listed_and_gone_back_to(site, monkeypatch):
    def refusing(*given):
        raise api.NetworkError("400 MANIFEST_INVALID")

    with monkeypatch.context() as patch:
        patch.setattr(Remote, "artifact", refusing)  # as a registry that takes only images
        with pytest.raises(api.NetworkError):
            site.push(1)
        first = site.push(1, site.keyless)
    site.push(2, site.keyless)
    site.withdraw("train", site.keyless, reason="slow")
    assert site.pull(by=site.trusting).id == first.id
    with site.trusting.inside():
        assert [bool(one.published) for one in api.list_history("train")] == [True, False]


@long
def test_a_clock_that_is_behind_still_undoes(site, monkeypatch):
    class Behind(datetime):
        now = staticmethod(lambda zone: datetime.now(zone) - timedelta(days=1))

    site.push(1, site.keyless)
    site.withdraw("train", site.keyless, reason="slow")
    monkeypatch.setattr(history, "datetime", Behind)
    site.withdraw("train", site.keyless, undo=True)
    assert site.pull(by=site.trusting)


@long
def test_a_fault_of_the_keys_comes_before_any_upload(site, served, keys):
    since = len(served.requests())
    for env, cause in (
        ({"COSIGN_PASSWORD": "wrong"}, "Set COSIGN_PASSWORD"),
        ({"STACKBUILD_SIGNING_KEY": keys / "lab.pub"}, "signing key can't be used"),
        ({"STACKBUILD_SIGNING_KEY": keys / "absent"}, "no such file"),
        ({"STACKBUILD_PUBLIC_KEY": keys / "other.pub"}, "belongs to none of the public keys"),
        ({"STACKBUILD_PUBLIC_KEY": keys / "lab.key"}, "holds no public key"),
        ({"STACKBUILD_PUBLIC_KEY": keys / "lab.pub", "STACKBUILD_SIGNING_KEY": ""}, "no signing"),
    ):
        with pytest.raises(api.InputError, match=cause):
            site.push(1, site.ci.but(**env))
    assert not [path for method, path in served.requests()[since:] if method == "PUT"]


@long
def test_a_transparency_log_is_used_only_if_the_settings_name_it(site):
    class Refusing(Handler):
        def do_POST(self):
            asked.append(self.path)
            self.send_error(403)

    asked, settings = [], site.ci.folder / "stackbuild.toml"
    with serve() as server:
        server.RequestHandlerClass = Refusing
        ambient = {"COSIGN_REKOR_URL": server.url, "COSIGN_TIMESTAMP_SERVER_URL": server.url}
        assert site.push(1, site.ci.but(**ambient)).signed
        assert not asked
        settings.write_text(f'transparency-log = "{server.url}"')
        try:
            with pytest.raises(api.NetworkError, match="transparency log"):
                site.push(2)
        finally:
            settings.unlink()
    assert set(asked) == {"/api/v1/log/entries"}


@long
@pytest.mark.parametrize("kind", [registries.with_password, registries.like_ghcr])
def test_the_login_and_the_ca_serve_signatures_too(pair, keys, kind, tmp_path):
    with kind(tmp_path) as served:
        auths = {"auths": {served.host: {"auth": registries.BASIC}}}
        (tmp_path / "config.json").write_text(json.dumps(auths))
        machines = [each.but(DOCKER_CONFIG=tmp_path, SSL_CERT_FILE=served.ca) for each in pair]
        site = Lab(machines, keys, f"{served.host}/lab")
        assert site.push(7).id == site.pull().id


@long
def test_the_whole_walk_sends_nothing_beyond_loopback(pair, keys, tmp_path):
    """In a network namespace, whose kernel counts each packet that finds no route."""

    def strays():
        rows = [line.split() for line in Path("/proc/thread-self/net/snmp").read_text().split("\n")]
        counts = {}
        for names, values in zip(rows[::2], rows[1::2], strict=False):
            counts |= {names[0] + name: value for name, value in zip(names, values, strict=True)}
        words = Path("/proc/thread-self/net/snmp6").read_text().split()
        counts |= dict(zip(words[::2], words[1::2], strict=True))
        names = ("Ip:OutNoRoutes", "Udp:OutDatagrams", "Ip6OutNoRoutes", "Udp6OutDatagrams")
        return sum(int(counts[name]) for name in names)

    def walk():
        if ctypes.CDLL(None).unshare(0x40000000):  # CLONE_NEWNET, for this thread and its children
            pytest.skip("only root can make a network namespace")
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", 1))  # loopback is still down
            assert (before := strays()) > 0
            fcntl.ioctl(probe, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
        with registries.running(tmp_path) as served:
            site = Lab(pair, keys, f"{served.host}/lab")
            ci, desk = (each.but(**dict.fromkeys(proxies, "")) for each in (site.ci, site.desk))
            pushed = []
            for revision in (8, 9):
                revise(ci, "walk", revision)
                pushed += ci.ask("push", "walk")
            assert desk.ask("pull", "walk", "--no-probe")["id"] == pushed[1]["id"]
            ci.run("withdraw", "walk", "--reason=slow")
            assert desk.ask("pull", "walk", "--no-probe")["id"] == pushed[0]["id"]
            ci.run("push", f"walk:{pushed[0]['reference'][-16:]}", "--rollback")
            rows = desk.ask("list", "--history", "walk")
        assert [(row["tags"], row["verified"]) for row in rows] == [([], True), (["latest"], True)]
        assert strays() == before

    proxies = [name for name in os.environ if name.lower().endswith("_proxy")]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(walk).result()
