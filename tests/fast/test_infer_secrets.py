"""`new --from` copies no credential, and keeps a lab's own index."""

import pytest

from stackbuild.commands.new import new
from stackbuild.errors import InputError
from stackbuild.stack.load import load

TOKEN = "Xk3Vq9Zt" + "B7mWc2LpR5dN"


@pytest.fixture
def imported(write):
    def run(name, content):
        write(f"repo/{name}", content)
        made = new("torch==1.13.1", from_path="repo", offline=True)
        assert "hunter" not in repr(made) and TOKEN.lower() not in repr(made).lower()
        return made, load(write("stacks/made.yaml", made.text)).stack

    return run


def test_an_environments_variables_and_channels(imported):
    made, stack = imported(
        "environment.yml",
        "channels: [https://lab.example/t/hunter/main]\n"
        "dependencies: [python=3.9, 'https://lab.example/t/hunter/b::tqdm']\n"
        "variables: {HF_TOKEN: hunter, INDEX: 'https://u:hunter@a.example', MAX_TOKENS: 5}\n",
    )
    assert stack.env == {"MAX_TOKENS": "5"}
    assert "run -e HF_TOKEN" in " ".join(made.left_out) and "~/.netrc" in " ".join(made.notes)
    assert "https://lab.example/main" in made.text


def test_urls_lose_their_tokens_and_stay(imported):
    _, stack = imported(
        "requirements.txt",
        f"-i https://pypi.lab.example/{TOKEN}/simple\n"
        "https://lab.example/tool-1.0-py3-none-any.whl?private_token=hunter\n"
        "git+https://lab.example/ops.git?token=hunter\n"
        f"b @ https://lab.example/{TOKEN}/archive/main.zip\n"
        "-f https://lab.example/links?key=hunter\n--proxy me:hunter@proxy:3128\n",
    )
    assert stack.indexes == ("https://pypi.lab.example/simple",)
    assert stack.pip == ("tool @ https://lab.example/tool-1.0-py3-none-any.whl",)
    assert stack.source["ops"].git == "https://lab.example/ops.git"


def test_a_dockerfiles_commands(imported):
    _, stack = imported(
        "Dockerfile",
        "FROM pytorch/pytorch\nARG TOKENIZERS=0.13.3 MY_KEY=hunter\nENV TF_VAR_password=hunter\n"
        "ENV PIP_EXTRA_INDEX_URL=https://me:hunter@lab.example/simple\n"
        "RUN pip config set global.index-url https://mirror.lab.example/simple\n"
        "RUN pip install tokenizers==$TOKENIZERS && get $MY_KEY && HF_TOKEN=hunter get\n"
        "RUN huggingface-cli login --token hunter && wandb login hunter && sshpass -p hunter x\n"
        "RUN curl -H 'PRIVATE-TOKEN: hunter' x && docker login -u me -p hunter\n"
        'CMD ["jupyter", "--NotebookApp.token=hunter"]\nLABEL db_password="a hunter"\n',
    )
    assert stack.pip == ("tokenizers==0.13.3",)
    assert stack.indexes == ("https://lab.example/simple", "https://mirror.lab.example/simple")


def test_only_the_name_of_a_program_is_quoted(imported):
    made, _ = imported(
        "Dockerfile",
        "FROM pytorch/pytorch\nRUN aws configure set aws_secret_access_key hunter\n"
        "RUN sudo mysql -phunter\nRUN echo 'hunter\nENTRYPOINT serve hunter\n",
    )
    assert "`aws ...`, `mysql ...` (Dockerfile:2, 3)" in made.left_out[0]


def test_a_url_in_place_of_the_folder_is_not_quoted():
    with pytest.raises(InputError, match="URL in full") as error:
        new(from_path="https:/bob:hunter@lab.example/x.git", offline=True)
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize("value", ["*hunter2", "!hunter!2 x", "&hunter a, B: &hunter b"])
def test_a_value_that_is_not_yaml_is_not_quoted(write, value):
    with pytest.raises(InputError, match="in quotes") as error:
        load(write("a.yaml", f"framework: torch\nenv: {{DB_PASSWORD: {value}}}"))
    assert "hunter" not in str(error.value)


def test_a_file_that_cannot_be_read_is_not_quoted(write):
    write("repo/setup.cfg", "[pypi]\npassword hunter\n")
    with pytest.raises(InputError, match=r"setup\.cfg:2") as error:
        new(from_path="repo", offline=True)
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize(
    ("host", "is_kept"),
    [
        ("pypi.lab.example", True),
        ("mirrors.lab.example", True),
        ("pypi.org.lab.example", True),
        ("pypi.org", False),
        ("pypi.tuna.tsinghua.edu.cn", False),
    ],
)
def test_only_a_known_public_mirror_is_dropped(imported, host, is_kept):
    _, stack = imported("requirements.txt", f"--index-url https://{host}/simple\nlabtool\n")
    assert bool(stack.indexes) == is_kept
