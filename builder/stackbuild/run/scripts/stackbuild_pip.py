"""Holds `pip install` to the stack's date and pins. A .pth file calls it as Python starts.

It runs on Python 2.7 and up. pip has an option for a date only from release 26, which most of
these Pythons can't run, so the choice among a project's files is narrowed inside pip itself.
"""

import atexit
import json
import os
import re
import sys

_SITE_PACKAGES = os.path.dirname(os.path.abspath(__file__))
_LOCK = "/opt/stackbuild/stack.lock"
_FINDER = "pip._internal.index.package_finder"
_PIP = re.compile(r"(-m|.*/)?(pip[\d.]*|__pip-runner__\.py)$")
_PLAIN_OPTION = re.compile(r"-[Uq]+$|--(upgrade|quiet|user|no-cache-dir)$")
_SETTLING_DAYS = 180  # as in a lock: a project's very first upload is often a placeholder


def install(stack, keep_pins):
    """`stack` is as the user would type it."""
    try:
        with open("/proc/self/cmdline", "rb") as file:  # sys.argv is not set yet
            words = file.read().decode("ascii", "replace").split("\0")[:-1]
    except EnvironmentError:
        return
    if "install" not in words or not any(map(_PIP.match, words[: words.index("install")])):
        return
    # pip calls itself so for what builds an sdist, which need not be what the image has.
    is_for_a_build = "--prefix" in words and "--ignore-installed" in words
    rules = _Rules(_locked() if keep_pins and not is_for_a_build else {})
    sys.meta_path.insert(0, rules)
    if not is_for_a_build and not {"-h", "--help"} & set(words):
        atexit.register(rules.report, stack, words[words.index("install") + 1 :])


def _canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def _locked():
    names = (re.match(r"([^-]+)-([^-]+).*\.\w+-info$", one) for one in os.listdir(_SITE_PACKAGES))
    return {_canonical(name.group(1)): name.group(2) for name in names if name}


class _Rules(object):
    def __init__(self, pins):
        with open(_LOCK, "rb") as file:
            lock = json.loads(file.read().decode("utf-8"))
        self._as_of, self._updated = lock["target"]["as_of"], lock.get("updated", {})
        self._pins, self._pages = pins, {}
        self._held, self._late, self._undated = set(), set(), set()
        self._is_in_force = False

    def find_spec(self, name, path=None, target=None):
        """Finds nothing. It waits for pip to have loaded its finder, which it does by itself."""
        finder = getattr(sys.modules.get(_FINDER), "PackageFinder", None)
        if not self._is_in_force and hasattr(finder, "make_candidate_evaluator"):
            self._is_in_force = True
            finder.make_candidate_evaluator = self._narrowing(finder.make_candidate_evaluator)

    find_module = find_spec

    def _narrowing(self, make):
        def make_narrowed(finder, project_name, *arguments, **keywords):
            evaluator = make(finder, project_name, *arguments, **keywords)
            applicable, session = (
                evaluator.get_applicable_candidates,
                finder._link_collector.session,
            )
            evaluator.get_applicable_candidates = lambda candidates: self._narrow(
                _canonical(project_name), applicable(candidates), session
            )
            return evaluator

        return make_narrowed

    def _narrow(self, name, candidates, session):
        """As a lock does: those of the date, or else the earliest that fit."""
        if name in self._pins:
            from pip._vendor.packaging.version import parse

            same = [one for one in candidates if parse(str(one.version)) == parse(self._pins[name])]
            if candidates and not same:
                self._held.add(name)
            return same
        days = {}
        for one in candidates:
            day = self._uploads(one.link.comes_from, session).get(one.link.filename)
            if day and not one.link.is_yanked:
                days[one.version] = min(day, days.get(one.version, day))
        if not days:
            if any(not one.link.is_yanked and not one.link.is_file for one in candidates):
                self._undated.add(name)
            return candidates
        last = max(self._as_of, self._updated.get(name, ""))
        if min(days.values()) > last:
            self._late.add(name)
            last = _settled(min(days.values()))
        return [one for one in candidates if days.get(one.version, last) <= last]

    def _uploads(self, page, session):
        """The day of each file on an index's page, which pip reads but does not keep."""
        url = getattr(page, "url", page)
        if url not in self._pages:
            headers = {
                "Accept": "application/vnd.pypi.simple.v1+json",
                "Cache-Control": "max-age=0",
            }
            try:
                files = session.get(url, headers=headers).json()["files"]
                days = {one["filename"]: (one.get("upload-time") or "")[:10] for one in files}
            except (EnvironmentError, ValueError, LookupError, TypeError):
                days = {}
            self._pages[url] = days
        return self._pages[url]

    def report(self, stack, arguments):
        asked = [one for one in arguments if not _PLAIN_OPTION.match(one)]
        if not asked or not all(re.match(r"[A-Za-z][\w.,<>=!~*\[\]-]*$", one) for one in asked):
            asked = ["PACKAGE"]
        quoted = [one if re.match(r"[\w.=-]+$", one) else "'%s'" % one for one in asked]
        notes = [
            "%s stays at the locked %s." % (one, self._pins[one]) for one in sorted(self._held)
        ]
        if not self._is_in_force:
            notes.append("This pip can't be held to the stack's date and pins.")
        elif self._undated:
            notes.append("The index gives no dates for %s." % ", ".join(sorted(self._undated)))
        else:
            notes.append("pip takes versions as of the stack's date, %s." % self._as_of)
        if self._late:
            notes.append("Nothing that old fits for %s." % ", ".join(sorted(self._late)))
        notes.append(
            "What it installs is not in the lock or the image. To put it there, run this outside "
            "the container: `stackbuild add %s %s`." % (stack, " ".join(quoted))
        )
        sys.stderr.write("note: %s\n" % " ".join(notes))


def _settled(day):
    from datetime import date, timedelta

    return (date(*map(int, day.split("-"))) + timedelta(_SETTLING_DAYS)).isoformat()
