"""A Python index's list of files for one project."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Required
from urllib.parse import urljoin

from packaging.utils import canonicalize_name
from pydantic import BaseModel, Field, NonNegativeInt
from typing_extensions import TypedDict

from stackbuild.errors import NetworkError
from stackbuild.fetch.http import Http
from stackbuild.fetch.mirrors import Mirrors
from stackbuild.fetch.store import SHA256

_ACCEPT = (
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, "
    "text/html;q=0.01"
)


@dataclass(frozen=True)
class IndexFile:
    source: str
    name: str
    link: str
    sha256: str | None = None
    size: int | None = None
    uploaded: date | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False
    page: str = ""  # which the link may be relative to

    @property
    def url(self) -> str:
        try:
            return urljoin(self.page, self.link)
        except ValueError:
            raise NetworkError(f"{self.page} has a broken link for {self.name}") from None


class IndexPages:
    def __init__(self, http: Http, mirrors: Mirrors) -> None:
        self._http = http
        self._mirrors = mirrors
        self._pages: dict[str, tuple[IndexFile, ...]] = {}

    def files(self, source: str, project: str) -> tuple[IndexFile, ...]:
        """A source that ends in `.html` is one flat page, so other projects' files come too."""
        root = self._mirrors.index(source)
        url = root if root.endswith(".html") else f"{root}/{canonicalize_name(project)}/"
        if url not in self._pages:
            self._pages[url] = self._read(source, project, url)
        return self._pages[url]

    def _read(self, source: str, project: str, url: str) -> tuple[IndexFile, ...]:
        # PyTorch's index is an S3 bucket, which answers 403 for what it does not have.
        absent = (404,) if source == "pypi" else (403, 404)
        response = self._http.get(url, {"Accept": _ACCEPT}, also=absent)
        if not response.is_success:
            return ()
        try:
            if "json" in response.headers.get("Content-Type", ""):
                return tuple(_from_json(source, response.content, str(response.url)))
            return tuple(_from_html(source, project, response.content, str(response.url)))
        except (ValueError, RecursionError):
            raise NetworkError(f"{url} is not a package index's page") from None


# PEP 691. pypi-simple makes two objects of each file, which for a stack's 30,000 takes seconds.
_File = TypedDict(
    "_File",
    {
        "filename": Required[str],
        "url": Required[str],
        "hashes": dict[str, str],
        "size": NonNegativeInt | None,
        "upload-time": datetime | None,
        "requires-python": str | None,
        "yanked": bool | str | None,
        "core-metadata": bool | dict[str, str] | None,
        "dist-info-metadata": bool | dict[str, str] | None,
    },
    total=False,
)
_Meta = TypedDict("_Meta", {"api-version": Annotated[str, Field(pattern=r"^1\.")]})


class _Page(BaseModel, defer_build=True, coerce_numbers_to_str=True):
    meta: _Meta
    files: list[_File]


def _from_json(source: str, content: bytes, page: str) -> Iterator[IndexFile]:
    for file in _Page.model_validate_json(content).files:
        uploaded = file.get("upload-time")
        yield IndexFile(
            source=source,
            name=_bare(file["filename"]),
            link=file["url"],
            sha256=_sha256(file.get("hashes", {})),
            size=file.get("size"),
            uploaded=uploaded.date() if uploaded else None,
            requires_python=file.get("requires-python"),
            yanked=file.get("yanked") not in (None, False),
            has_metadata=file.get("core-metadata", file.get("dist-info-metadata"))
            not in (None, False),
            page=page,
        )


def _from_html(source: str, project: str, content: bytes, page: str) -> Iterator[IndexFile]:
    from bs4 import ParserRejectedMarkup
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        files = ProjectPage.from_html(project, content, page).packages
    except (ParserRejectedMarkup, UnsupportedRepoVersionError) as error:
        raise ValueError from error
    for file in files:
        yield IndexFile(
            source=source,
            name=_bare(file.filename),
            link=file.url,
            sha256=_sha256(file.digests),
            requires_python=file.requires_python,
            yanked=file.is_yanked,
            has_metadata=bool(file.has_metadata),
        )


def _sha256(hashes: Mapping[str, str]) -> str | None:
    digest = hashes.get("sha256", "").lower()
    return digest if SHA256.fullmatch(digest) else None


def _bare(file_name: str) -> str:
    return file_name.rpartition("/")[2].replace("%2B", "+")
