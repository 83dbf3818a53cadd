"""An edit changes one value of a stack, and leaves the rest of the file as it was saved."""

import random
from pathlib import Path

import pytest

from stackbuild.errors import InputError
from stackbuild.stack.edit import StackText
from stackbuild.stack.write import Guess

STACK = """\
# Mine.
framework: torch==1.4.0  # guess: 1.4.0
pip:
    # For the figures.
    - scipy   # any
    - "timm==0.3.2"

probe:
  checks:
    - |
      assert True

# The end.
"""


def text(content):
    return StackText(Path("s.yaml"), content.encode() if isinstance(content, str) else content)


def test_a_value_is_replaced_under_its_reason_and_keeps_its_comment():
    edited = text(STACK).set(("pip", 0), Guess("scipy<=1.2.3"), "It has imresize.")
    new = "    # fix: It has imresize.\n    - scipy<=1.2.3   # any\n"
    assert edited.content.decode() == STACK.replace("    - scipy   # any\n", new)


def test_a_second_edit_replaces_the_reason_and_the_mark_of_the_first():
    once = text(STACK).set(("framework",), Guess("torch==1.5.0"), "A long reason. " * 20)
    twice = once.set(("framework",), Guess("torch==1.6.0"), "Better.")
    new = "# fix: Better.\nframework: torch==1.6.0  # guess: 1.6.0"
    assert twice.content.decode() == STACK.replace("framework: torch==1.4.0  # guess: 1.4.0", new)
    assert twice.is_guess(("framework",)) and not twice.is_guess(("pip", 1))


def test_an_item_follows_the_last_and_a_key_comes_before_the_closing_comments():
    edited = text(STACK).append(("pip",), "six").append(("apt",), "libgl1", "For cv2.")
    assert '"timm==0.3.2"\n    - six\n\nprobe' in edited.content.decode()
    assert edited.content.endswith(b"apt:\n    # fix: For cv2.\n    - libgl1\n# The end.\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pip: [a, 'b[c]']  # two", "pip: [a, 'b[c]', 'z']  # two"),
        ("pip:     [ a ]\n", "pip:     [ a, z ]\n"),
        ("pip: [\n a,  # one\n b  # two\n]", "pip: [\n a,  # one\n b,  # two\n z\n]"),
        ("pip: [\n  a,\n]\n", "pip: [\n  a,\n  z,\n]\n"),
        ("pip: [a,\n      b]\n", "pip: [a,\n      b,\n      z]\n"),
        ("pip: ['a #1']", "pip: ['a #1', 'z']"),
        ("pip:\n- a", "pip:\n- a\n- z"),
        ("---\npip:\n- a\n...\n", "---\npip:\n- a\n- z\n...\n"),
        ('{"pip": ["a"]}', '{"pip": ["a", "z"]}'),
        ("apt:\n- git\n", "apt:\n- git\npip:\n- z\n"),
        ("probe:\n  checks: |\n    pass", "probe:\n  checks: |\n    pass\npip:\n  - z"),
    ],
)
def test_every_spelling_of_a_list_takes_an_item_and_gives_it_back(before, after):
    edited = text(before).append(("pip",), "z")
    assert edited.content.decode() == after
    assert edited.remove(("pip", len(edited.items(("pip",))) - 1)).content.decode() == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pip: a\n", "pip:\n  - a\n  - z\n"),
        ("pip: []\n", "pip: [z]\n"),
        ("PIP:  # none\ncuda: 10.0", "PIP:  # none\n  - z\ncuda: 10.0"),
    ],
)
def test_what_is_no_list_yet_becomes_one(before, after):
    assert text(before).append(("pip",), "z").content.decode() == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pip: [a, 'b[c]']  # two\n", "pip:  # two\n  - a\n  - 'b[c]'\n"),
        ("pip: [\n a,  # one\n b  # two\n]\n", "pip:\n  # one\n  # two\n  - a\n  - b\n"),
        ('{"pip": ["a"]}\n', '\n"pip":\n  - "a"\n'),
    ],
)
def test_brackets_give_way_to_an_item_with_a_reason(before, after):
    edited = text(before).append(("pip",), "z", "Why.")
    assert edited.content.decode() == after + "  # fix: Why.\n  - z\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pip: [z, a]", "pip: [a]"),
        ("pip: [a, z, b]  # all", "pip: [a, b]  # all"),
        ("pip: [\n  z,\n  a,\n]", "pip: [\n  a,\n]"),
        ("pip: [\n  z,  # mine\n  a\n]", "pip: [\n  # mine\n  a\n]"),
        ("pip: [a, z,\n  b]", "pip: [a,\n  b]"),
    ],
)
def test_an_item_leaves_its_brackets_with_one_comma(before, after):
    place = ("pip", text(before).items(("pip",)).index("z"))
    assert text(before).remove(place).content.decode() == after


@pytest.mark.parametrize("code", ["code: ../x  # here", "code: {path: ../x}  # here"])
def test_a_short_form_is_opened(code):
    edited = text(code).as_mapping("code", "path").append(("code", "exclude"), "/a b.py")
    assert edited.get(("code",)) == {"path": "../x", "exclude": ["/a b.py"]}
    assert b"# here" in edited.content


def test_the_last_item_takes_its_key_along_and_leaves_the_users_comments():
    edited = text("extends: a\npip:\n  - b  # mine\n").remove(("pip", 0), "Dropped b.")
    assert edited.content == b"extends: a\n# fix: Dropped b.\n# mine\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_encoding_and_the_line_endings_stay(encoding, ending):
    def saved(lines):
        return lines.replace("\n", ending).encode(encoding)

    before = "# caf\xe9  \ncuda:10.0\npip:\n  - a\n"
    assert text(saved(before)).append(("pip",), "b").content == saved(before + "  - b\n")


def test_the_line_that_changes_keeps_a_comment_in_a_code_page():
    edited = text(b"pip: [a]  # caf\xe9\r\ncuda: 9\n").append(("pip",), "b")
    assert edited.content == b"pip: [a, b]  # caf\xe9\r\ncuda: 9\n"


def test_a_strangers_words_stay_a_comment_and_a_value():
    edited = text(STACK).append(("pip",), "a: b # c\napt: d", "x\napt: [evil]\u2028env: e")
    assert edited.items(("pip",))[-1] == "a: b # c\napt: d"
    assert list(edited.document.values) == ["framework", "pip", "probe"]


def test_an_edit_that_would_reach_further_is_refused():
    with pytest.raises(InputError, match="can't be edited"):
        text("pip: &both\n  - a\nconda: *both\n").append(("pip",), "b")


@pytest.mark.parametrize("seed", range(20))
def test_any_run_of_edits_gives_what_the_same_run_gives_a_list(seed):
    chance, items = random.Random(seed), ["a", "b"]
    stack = text(chance.choice(["pip: [a, b]  # kept\n", "pip:\n- a  # kept\n- b\n"]) + "cuda: 9")
    for step in range(8):
        at, reason = chance.randrange(len(items) + 1), chance.choice(["", "Why. " * 30])
        if at == len(items):
            stack = stack.append(("pip",), Guess(f"p=={step}"), reason)
            items.append(f"p=={step}")
        elif chance.random() < 0.5:
            stack, items[at] = stack.set(("pip", at), f"q{step}", reason), f"q{step}"
        else:
            stack = stack.remove(("pip", at), reason)
            del items[at]
        assert stack.items(("pip",)) == items
    assert stack.get(("cuda",)) == "9" and b"# kept" in stack.content


ITEMS = ["six", "numpy>=1.20,<2", "gym[atari]", 'a; os_name == "posix"', "b @ https://h/b.whl#x"]
SAVERS = [
    lambda lines: lines.encode(),
    lambda lines: lines.encode("utf-8-sig"),
    lambda lines: lines.encode("cp1252"),
    lambda lines: lines.encode("utf-16"),
    lambda lines: f"\ufeff{lines}".encode("utf-16-be"),
]


def random_list(chance, items, comment):
    written = [
        chance.choice(["'{}'", "{}" if one == "six" else "'{}'"]).format(one) for one in items
    ]
    indent, layout = " " * chance.randint(1, 6), chance.choice(["block", "line", "lines"])
    if layout == "block":
        indent = chance.choice(["", indent])
        return f"pip:{comment()}\n" + "".join(f"{indent}- {one}{comment()}\n" for one in written)
    commas = [","] * (len(items) - 1) + [chance.choice(["", ","])]
    cells = [one + comma for one, comma in zip(written, commas, strict=True)]
    if layout == "line":
        return f"pip:{indent}[{' '.join(cells)}]{comment()}\n"
    rows = "".join(f"{indent}{cell}{comment()}\n" for cell in cells)
    return f"pip: [{comment()}\n{rows}]{comment()}\n"


@pytest.mark.parametrize("seed", range(120))
def test_edits_of_a_file_as_anyone_saves_it_change_only_their_list(seed):
    chance, comments = random.Random(seed), []

    def comment():
        if chance.random() < 0.6:
            return ""
        comments.append(f"# caf\xe9 {len(comments)}, [it's] mine")
        return f"  {comments[-1]}"

    items = chance.choices(ITEMS, k=chance.randint(1, 4))
    head = chance.choice(["", "---\n", "# Top. \n\n"]) + "Framework:   torch \n"
    tail = "cuda:10.0\nprobe:\n  checks:\n    - |\n      pass  # no\n\n      pass\n"
    save, ending = chance.choice(SAVERS), chance.choice(["\n", "\r\n", "\r"])
    whole = head + random_list(chance, items, comment) + tail[: chance.choice([None, -1])]
    stack = first = text(save(whole.replace("\n", ending)))

    assert stack.append(("pip",), "z").remove(("pip", len(items))) == first
    for _ in range(6):
        at, item = chance.randrange(len(items) + 1), chance.choice(ITEMS)
        if at == len(items):
            stack = stack.append(("pip",), item)
            items.append(item)
        elif len(items) == 1 or chance.random() < 0.4:
            stack, items[at] = stack.set(("pip", at), item), item
        else:
            stack = stack.remove(("pip", at))
            del items[at]
        assert stack.document.values == first.document.values | {"pip": items}

    def saved(lines):
        return save(lines.replace("\n", ending))[len(save("")) :]

    assert stack.content.startswith(save("") + saved(head))
    assert stack.content.endswith(saved(whole[whole.index("cuda:") :]))
    assert [one for one in comments if saved(one + "\n") not in stack.content] == []
    assert ("pip:" in whole.replace(" ", "").replace("pip:[", "")) == (
        saved("- ")
        in stack.content.partition(saved("cuda:"))[0].removeprefix(save("") + saved(head))
    ), "brackets stay brackets, and dashes stay dashes"
