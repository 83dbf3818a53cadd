"""The settings and arguments of signing and withdrawing. tests/engine has cosign itself."""

from pathlib import Path

import pytest

from stackbuild import api
from stackbuild.fetch.http import NotFoundError
from stackbuild.publish import cosign
from stackbuild.settings import load_settings


def test_a_key_is_found_from_its_file_and_only_none_turns_it_off(write, tmp_path, monkeypatch):
    write("stackbuild.toml", 'public-key = "keys/lab.pub"\nsigning-key = "awskms:///alias/lab"')
    write("deep/file", "")
    monkeypatch.chdir("deep")
    monkeypatch.setenv("STACKBUILD_PUBLIC_KEY", " ")
    settings = load_settings()
    assert Path(settings.public_key).resolve() == tmp_path / "keys/lab.pub"
    assert settings.signing_key == "awskms:///alias/lab"
    monkeypatch.setenv("STACKBUILD_PUBLIC_KEY", "none")
    assert load_settings().public_key is None


def test_a_project_has_no_say_over_the_users_own_keys(write, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "own"))
    write("own/stackbuild/stackbuild.toml", 'public-key = "/a.pub"\nsigning-key = "/a.key"')
    theirs = {"public-key": "none", "signing-key": "b.key", "transparency-log": "https://log.test"}
    write("stackbuild.toml", "\n".join(f'{key} = "{text}"' for key, text in theirs.items()))
    settings = load_settings()
    assert (settings.public_key, settings.signing_key) == ("/a.pub", "/a.key")
    assert settings.transparency_log is None


def test_a_key_in_place_of_its_name_is_not_printed(monkeypatch):
    monkeypatch.setenv("STACKBUILD_SIGNING_KEY", "-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY\nabc")
    with pytest.raises(api.InputError, match="must name a key's file") as raised:
        load_settings()
    assert "abc" not in str(raised.value)


@pytest.mark.parametrize(
    ("subject", "reason", "cause"),
    [
        ("train", " ", "needs a reason"),
        ("train", "\x1b[2J", "plain text"),
        ("train", "x" * 1001, "at most 1000"),
        ("tr*", "slow", "not the name of one stack"),
        ("train:", "slow", "not the name of one stack"),
        ("", "slow", "not the name of one stack"),
    ],
)
def test_a_withdrawal_needs_one_stack_and_a_plain_reason(subject, reason, cause):
    with pytest.raises(api.InputError, match=cause):
        api.withdraw(subject, reason=reason, registry="127.0.0.1:1")


def test_the_cosign_on_the_path_serves_if_it_is_new_enough(make_fetcher, tmp_path, monkeypatch):
    def unreachable(fetcher):
        raise NotFoundError("no mirror has it")

    monkeypatch.setattr(cosign, "_unpacked", unreachable)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(api.HostError, match="on the PATH"):
        cosign._find(make_fetcher())
    program = tmp_path / "cosign"
    program.write_text("#!/bin/sh\necho 'GitVersion:    v2.6.1'")
    program.chmod(0o755)
    with pytest.raises(api.HostError, match="too old"):
        cosign._find(make_fetcher())
    program.write_text("#!/bin/sh\necho 'GitVersion:    v3.0.4+dirty'")
    assert cosign._find(make_fetcher()) == str(program)
