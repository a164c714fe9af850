import io
import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub.errors import EntryNotFoundError

from bevel.cli import main
from tests.support.decoders import WORDS, greedy, save_folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_folder(tmp_path_factory.mktemp("models") / "chat", "onnx/model.onnx")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "chat")


def ids(text):
    return [WORDS.index(word) for word in text.split()]


def answer(text, count=6):
    return " ".join(WORDS[token] for token in greedy(ids(text), count, stop=[1]) if token)


def generate(capsys, *arguments, status=0):
    assert main(["generate", *map(str, arguments), "--max-new-tokens", "6"]) == status
    return capsys.readouterr()


@pytest.mark.parametrize("inner", ["", "onnx", "onnx/model.onnx"])
def test_a_prompt_goes_through_the_template(original, inner, capsys):
    out, err = generate(capsys, original / inner, "w7 w8", "--system", "w9")
    assert out == answer("<s> system w9 </s> user w7 w8 </s> assistant") + "\n"
    assert err.startswith("[prompt: 9 tokens at ") and err.count("tokens/s") == 2


def test_raw_text_is_continued_up_to_a_stop_token(folder, capsys):
    tokens = greedy([7, 8], 6)
    stop = next(token for token in tokens if token != tokens[0])
    expected = tokens[: tokens.index(stop)]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, stop]}))
    reply = json.loads(generate(capsys, folder, "w7 w8", "--raw", "--json").out)
    assert (reply["tokens"], reply["ended_by"]) == (expected, "stop")
    assert reply["text"] == "".join(f" {WORDS[token]}" for token in expected)


def test_a_conversation_computes_each_token_once(original, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("w7\r\n\nw8 w9"))
    out, err = generate(capsys, original)
    first = answer(text := "<s> user w7 </s> assistant")
    assert out.splitlines() == [first, answer(f"{text} {first} </s> user w8 w9 </s> assistant")]
    assert "[prompt: 6 tokens" in err.splitlines()[1]


def test_the_answer_ends_where_the_cache_does(original, capsys):
    out, err = generate(capsys, original, "w7", "--max-length", 7)
    assert out == answer("<s> user w7 </s> assistant", 2) + "\n"
    assert "cut off by --max-length" in err


def test_a_folder_on_the_hub(original, capsys, monkeypatch):
    def download(repo, name, *, revision):
        assert (repo, revision) == ("org/chat", "v1")
        if not (original / name).is_file():
            raise EntryNotFoundError(name)
        return original / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    out, _ = generate(capsys, "hf://org/chat@v1", "w7")
    assert out == answer("<s> user w7 </s> assistant") + "\n"


def test_a_models_text_cannot_drive_the_terminal(tmp_path, capsys):
    folder = save_folder(
        tmp_path / "chat", words=[f"\x1b[2J{word}" for word in WORDS[3:]] + WORDS[:3]
    )
    out, _ = generate(capsys, folder, "w7", "--raw")
    assert "\\x1b[2J" in out and "\x1b" not in out


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("onnx/model.onnx", None, "has no model.onnx or"),
        ("tokenizer.json", "{}", "is not a tokenizer"),
        ("config.json", "{", "config.json' is not valid JSON"),
        ("chat_template.jinja", "{{ raise_exception('no users') }}", "template failed: no users"),
        ("chat_template.jinja", "{{ messages.clear() }}", "is unsafe"),
        ("chat_template.jinja", "{{ '' }}", "the prompt is empty"),
    ],
)
def test_a_faulty_folder_is_named(folder, name, contents, message, capsys):
    file = Path(folder, name)
    file.unlink() if contents is None else file.write_text(contents)
    assert message in generate(capsys, folder, "w7", status=1).err


def test_a_setting_out_of_range_is_wrong_usage(original, capsys):
    assert "top_p must be" in generate(capsys, original, "w7", "--top-p", 2, status=2).err
