import base64
import datetime
import ipaddress
import random
import ssl
import threading
import weakref

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from servers import Index, serve, sha256
from stackbuild.errors import InputError, NetworkError
from stackbuild.lock.model import Artifact
from stackbuild.settings import load_settings

BODY = random.Random(0).randbytes(300_000)


def artifact(kind="conda", source="conda-forge", file="linux-64/a-1-0.conda"):
    return Artifact(
        name="a",
        version="1",
        kind=kind,
        source=source,
        file=file,
        sha256=sha256(BODY),
        size=len(BODY),
    )


@pytest.fixture
def fetcher(server, make_fetcher):
    server.files["/conda-forge/linux-64/a-1-0.conda"] = BODY
    return make_fetcher({"conda": server.url})


def test_a_file_is_downloaded_once(server, fetcher, make_fetcher):
    fetcher.fetch_all([artifact(), artifact()])
    assert make_fetcher(offline=True).fetch(artifact()).read_bytes() == BODY
    assert len(server.requests) == 1


def test_a_cut_download_goes_on_where_it_stopped(server, fetcher):
    server.faults = ["cut", 503, "cut", 429]
    assert fetcher.fetch(artifact()).read_bytes() == BODY
    assert server.sent == len(BODY)


def test_a_server_that_stalls_is_left_and_asked_again(server, make_fetcher, monkeypatch):
    monkeypatch.setattr("stackbuild.fetch.http.TIMEOUT", httpx.Timeout(0.5))
    over = threading.Event()
    answers = iter([lambda: over.wait(60) and b"", *[lambda: BODY] * 4])
    server.files["/conda-forge/linux-64/a-1-0.conda"] = lambda _: next(answers)()
    assert make_fetcher({"conda": server.url}).fetch(artifact()).read_bytes() == BODY
    over.set()


@pytest.mark.parametrize(("faults", "cause"), [([401], "401"), ([404], "404"), ([500] * 5, "500")])
def test_a_refusal_is_named_and_spoils_no_later_try(server, fetcher, faults, cause):
    server.faults = list(faults)
    with pytest.raises(NetworkError, match=cause):
        fetcher.fetch(artifact())
    assert fetcher.fetch(artifact()).read_bytes() == BODY


def test_it_resumes_in_a_later_run_and_starts_over_without_ranges(server, fetcher):
    server.faults = ["cut", 500, 500, 500, 500]
    with pytest.raises(NetworkError, match=r"500 .*5 tries"):
        fetcher.fetch(artifact())
    server.ranges = False
    assert fetcher.fetch(artifact()).read_bytes() == BODY
    assert server.requests[-1][1]["Range"] == f"bytes={len(BODY) // 2}-"


def test_a_bad_first_half_is_thrown_away(server, fetcher):
    path = "/conda-forge/linux-64/a-1-0.conda"
    server.files[path], server.faults = BODY[::-1], ["cut", 404]
    with pytest.raises(NetworkError):
        fetcher.fetch(artifact())
    server.files[path] = BODY
    assert fetcher.fetch(artifact()).read_bytes() == BODY


def test_wrong_bytes_never_enter_the_store(server, fetcher):
    server.files["/conda-forge/linux-64/a-1-0.conda"] = BODY[::-1]
    with pytest.raises(NetworkError, match=f"not the expected {sha256(BODY)}"):
        fetcher.fetch_all([artifact()])
    assert not fetcher.store.path(sha256(BODY)).exists()


def test_a_damaged_stored_file_is_fetched_again(server, fetcher, make_fetcher):
    fetcher.fetch(artifact()).write_bytes(b"rot")
    later = make_fetcher({"conda": server.url})
    assert later.fetch(artifact()).read_bytes() == BODY
    assert "damaged" in later.reporter[0]


def test_offline_names_what_is_missing(make_fetcher):
    with pytest.raises(NetworkError, match=r"a-1-0\.conda is not in the store"):
        make_fetcher(offline=True).fetch(artifact())


def test_a_mirrors_password_is_sent_and_never_shown(server, make_fetcher, monkeypatch):
    index = Index(server)
    index.add_file("a", "a-1.tar.gz", BODY)
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:s3cret@"))
    server.faults = [None, 401]
    with pytest.raises(NetworkError, match="401") as error:
        make_fetcher().fetch(artifact("sdist", "pypi", "a-1.tar.gz"))
    assert "s3cret" not in str(error.value)
    login = "Basic " + base64.b64encode(b"me:s3cret").decode()
    assert [headers["Authorization"] for _, headers in server.requests] == [login, login]


@pytest.mark.parametrize("password", ["s3c/ret", "s3c#ret", "s3c?ret", "s3c/r#et=="])
def test_a_password_that_breaks_its_url_is_not_shown_either(server, make_fetcher, password):
    fetcher = make_fetcher({"conda": server.url.replace("//", f"//me:{password}@")})
    with pytest.raises(NetworkError) as error:
        fetcher.fetch(artifact())
    assert "s3c" not in str(error.value) and "%2F" in str(error.value)


def test_what_a_server_calls_a_hash_is_never_a_path(server, fetcher, tmp_path):
    (mine := tmp_path / "mine.txt").write_text("kept")
    with pytest.raises(NetworkError, match="as a sha256"):
        fetcher.store.download(server.url, "a", str(mine), None)
    assert [path.read_text() for path in tmp_path.glob("mine.*")] == ["kept"]


@pytest.mark.parametrize("through", ["variable", "setting", "pip"])
def test_the_proxy_is_used(server, make_fetcher, monkeypatch, through):
    server.files["/a-1.tar.gz"] = BODY
    if through != "setting":
        monkeypatch.setenv("http_proxy" if through == "variable" else "PIP_PROXY", server.url)
    fetcher = make_fetcher(proxy=server.url if through == "setting" else None)
    fetcher.fetch(artifact("sdist", "url", "http://packages.invalid/a-1.tar.gz"))
    assert server.requests[0][0] == "http://packages.invalid/a-1.tar.gz"


def test_a_site_ca_is_needed_and_honoured(tmp_path, make_fetcher, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Lab")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "lab.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    with serve(tls) as server:
        server.files["/a-1.tar.gz"] = BODY
        wanted = artifact("sdist", "url", f"{server.url}/a-1.tar.gz")
        with pytest.raises(NetworkError, match="own CA"):
            make_fetcher().fetch(wanted)
        monkeypatch.setenv("PIP_CERT", str(path))
        assert make_fetcher().fetch(wanted).read_bytes() == BODY
    for_containers = make_fetcher().http.ca_bundle()
    assert certificate.public_bytes(pem) in for_containers and b"PRIVATE" not in for_containers


def test_a_folder_can_be_the_index(tmp_path, make_fetcher):
    (tmp_path / "my index/a").mkdir(parents=True)
    (tmp_path / "my index/a/a-1.tar.gz").write_bytes(BODY)
    fetcher = make_fetcher({"pypi": (tmp_path / "my index").as_uri()})
    assert fetcher.fetch(artifact("sdist", "pypi", "a-1.tar.gz")).read_bytes() == BODY


def test_pips_and_condas_own_files_name_the_mirrors(write, make_fetcher, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", write("p", "[global]\nindex_url = https://p.example/s/"))
    assert make_fetcher().mirrors.index("pypi") == "https://p.example/s"
    for text in (
        "channel_alias: https://c.example",
        "custom_channels: {conda-forge: https://c.example}",
        "mirrored_channels: {conda-forge: [https://c.example/conda-forge]}",
        "channels: [defaults, https://c.example/conda-forge/]",
    ):
        monkeypatch.setenv("CONDARC", write("c", text))
        assert make_fetcher().mirrors.channel("conda-forge") == ["https://c.example/conda-forge"]


def test_debian_comes_from_apts_mirror_and_then_from_the_snapshots(write, make_fetcher):
    snapshots = [
        f"https://snapshot.debian.org/archive/debian/{moment}"
        for moment in ("20240601T220000Z", "20240601T100000Z")
    ]
    assert make_fetcher().mirrors.archive("debian", "20240601T100000Z") == snapshots
    write(
        "etc/apt/sources.list",
        "# deb http://old.example/debian bookworm main\n"
        "deb [signed-by=/vendor.gpg] http://vendor.example/deb stable main\n"
        "deb http://d.example/debian/ bullseye main contrib # ours\n",
    )
    write(
        "etc/apt/sources.list.d/a.sources",
        "Types: deb\nURIs: http://d.example/sec\nSuites: trixie-security\nComponents: main\n",
    )
    mirrors = make_fetcher().mirrors
    assert mirrors.archive("debian", "20240601T100000Z") == ["http://d.example/debian", *snapshots]
    assert mirrors.archive("debian-security") == ["http://d.example/sec"]


def test_a_deb_that_has_left_the_mirror_comes_from_a_snapshot(server, make_fetcher):
    server.files["/snapshots/archive/debian/20240601T100000Z/pool/a_1_all.deb"] = BODY
    mirrors = {"debian": server.url, "https://snapshot.debian.org": f"{server.url}/snapshots"}
    wanted = artifact("deb", "debian", "pool/a_1_all.deb").model_copy(
        update={"seen": "20240601T100000Z"}
    )
    assert make_fetcher(mirrors).fetch(wanted).read_bytes() == BODY


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[mirrors]\ndocker.io = 'x'", "Quote"),
        ("[mirrors]\npipy = 'x'", "unknown mirror"),
        ("a = 1", "unknown key"),
        ("=", "TOML"),
    ],
)
def test_bad_settings(write, text, cause):
    write("stackbuild.toml", text)
    with pytest.raises(InputError, match=cause):
        load_settings()


def test_a_response_is_freed_without_a_collection(server, fetcher):
    """The command line seldom collects garbage, and a stack's pages come to tens of megabytes."""
    response = fetcher.http.get(f"{server.url}/conda-forge/linux-64/a-1-0.conda")
    assert response.content == BODY
    left = weakref.ref(response)
    del response
    assert left() is None
