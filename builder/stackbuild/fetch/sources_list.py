"""apt's source lists, in the one-line and the deb822 style."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_LINE = re.compile(r"deb\s+(?:\[(?P<options>[^\]]*)\]\s*)?(?P<url>\S+)\s+(?P<rest>\S.*)")
_SCHEME = re.compile(r"[A-Za-z][\w+.-]*:")


@dataclass(frozen=True)
class AptSource:
    url: str
    suite: str  # ends in a slash for a flat repository
    components: tuple[str, ...] = ()
    signed_by: str | None = None  # paths of keyrings, or a key itself


def parse_sources(file_name: str, text: str) -> list[AptSource]:
    """The enabled sources of amd64 packages. Like apt, it ignores files with other endings."""
    if file_name.endswith(".sources"):
        sources = _stanzas(text)
    elif file_name.endswith(".list"):
        sources = _lines(text)
    else:
        return []
    return [source for source in sources if _SCHEME.match(source.url)]


def _lines(text: str) -> Iterator[AptSource]:
    for line in text.splitlines():
        if match := _LINE.fullmatch(line.partition("#")[0].strip()):
            options = dict(word.partition("=")[::2] for word in (match["options"] or "").split())
            suite, *components = match["rest"].split()
            if "amd64" in options.get("arch", "amd64"):
                url = match["url"].rstrip("/")
                yield AptSource(url, suite, tuple(components), options.get("signed-by"))


def _stanzas(text: str) -> Iterator[AptSource]:
    from debian.deb822 import Deb822

    for stanza in Deb822.iter_paragraphs(text.splitlines(), use_apt_pkg=False):
        if (
            "deb" in stanza.get("Types", "").split()
            and stanza.get("Enabled", "yes").lower() != "no"
            and "amd64" in stanza.get("Architectures", "amd64")
        ):
            components = tuple(stanza.get("Components", "").split())
            for url in stanza.get("URIs", "").split():
                for suite in stanza.get("Suites", "").split():
                    yield AptSource(url.rstrip("/"), suite, components, stanza.get("Signed-By"))
