"""Tests `pacebot model generate` on a tiny model, from a folder and from a stand-in for Hugging Face on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest

from bot.cli.model.generation.generate import _stream
from bot.cli.model.generation.model_files import choose_model, local_files
from bot.cli.model.generation.text_format import TextFormat
from bot.core.errors import UserError
from tests.support.decoders import CONTEXT, VOCABULARY, Reference, write_decoder

WORDS = [f"w{number}" for number in range(VOCABULARY)]
TEMPLATE = (
    "{{ bos_token }} {% for message in messages %}{{ message.content }}{% endfor %}{{ ' w9' if add_generation_prompt }}"
)
COMMIT = "a" * 40


@pytest.fixture
def folder(tmp_path):
    """A repository whose model, with external data, is in onnx/. It takes one token at a time, to compile quickly."""
    root = tmp_path / "tiny"
    (root / "onnx").mkdir(parents=True)
    path = write_decoder(root / "onnx/model.onnx", "genai", [("int64[batch, tokens]", "int64[batch, 1]")])
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx_data")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    }
    files = {
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"chat_template": TEMPLATE, "bos_token": {"content": "w1"}},
        "config.json": {"max_position_embeddings": CONTEXT},
    }
    for name, content in files.items():
        (root / name).write_text(json.dumps(content))
    return root


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def hub(folder, monkeypatch):
    """Serves `folder` as the repository tests/tiny."""
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    files["onnx/model_q4.onnx"] = b"not wanted"
    listing = {"id": "tests/tiny", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    pages = {f"/tests/tiny/resolve/{COMMIT}/{name}": content for name, content in files.items()}
    pages["/api/models/tests/tiny"] = json.dumps(listing).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = pages.get(self.path, b"")
            self.send_response(200 if content else 404)
            for name, value in {
                "Content-Length": len(content),
                "ETag": hashlib.sha1(content).hexdigest(),
                "X-Repo-Commit": COMMIT,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(pages.get(self.path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(folder.parent / "hub"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield server
        server.shutdown()


@pytest.fixture
def generate(project, hub, shared_cache, monkeypatch):
    monkeypatch.setenv("PACEBOT_CACHE", str(shared_cache))

    def run(model, *arguments, status=0):
        done = project.pacebot("model", "generate", str(model), *arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done.stdout.split(), done.stderr

    return run


def greedy(folder, prompt, count):
    return [
        WORDS[token]
        for token in Reference(write_decoder(folder.parent / "reference.onnx", "genai")).greedy(prompt, count)
    ]


def test_only_the_needed_files_are_downloaded_and_a_long_prompt_is_refused(generate, shared_cache):
    report = generate("tests/tiny", "--prompt=w1 w2 w3", "--capacity=4", status=2)[1]
    assert "has 5 tokens, but the KV cache holds 4" in report
    assert {path.name for path in shared_cache.glob("downloads/hub/*/*/onnx/*")} == {"model.onnx", "model.onnx_data"}


def test_text_streams_until_an_end_token_and_cannot_control_the_terminal(folder, capsys):
    (folder / "tokenizer.json").write_text((folder / "tokenizer.json").read_text().replace('"w3"', r'"\u001b[2J"'))
    (folder / "generation_config.json").write_text('{"eos_token_id": [4, 6]}')
    seconds, has_ended = _stream(iter([2, 3, 6, 7]), [1], TextFormat.of(local_files(folder)))
    assert (capsys.readouterr().out.split(), len(seconds), has_ended) == (["w2", r"\x1b[2J"], 3, True)


@pytest.mark.slow
def test_a_model_by_name_answers_through_its_chat_template(generate, folder):
    words, report = generate("tests/tiny", "--prompt=w5 w7", "--max-tokens=6")
    assert words == greedy(folder, [1, 5, 7, 9], 6)
    assert all(line in report for line in ("4 in the prompt, 6 generated", "Time to first token", "Tokens a second"))


@pytest.mark.slow
def test_only_a_first_download_needs_the_network(generate, folder, hub):
    assert "no file or folder 'gpu'" in generate("tests/tiny/gpu", "--prompt=w5", status=2)[1]
    assert generate("tests/tiny/onnx/model.onnx", "--prompt=w5", "--raw", "--max-tokens=1")[0] == greedy(folder, [5], 1)
    assert "answered 404" in generate("tests/absent", "--prompt=w5", status=2)[1]
    hub.shutdown()
    hub.server_close()
    assert "Check the network" in generate("tests/other", "--prompt=w5", status=2)[1]

    words, report = generate("tests/tiny", "--prompt", "w5 " * 60, "--raw", status=2)
    assert words == greedy(folder, [5] * 60, 5)
    assert "cut short, since the model was made for at most 64 tokens" in report


@pytest.mark.slow
def test_text_ends_at_an_end_of_text_token(generate, folder):
    expected = greedy(folder, [1, 5, 7, 9], 4)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [WORDS.index(expected[-1])]}))
    assert generate(folder, "--prompt=w5 w7")[0] == expected[: expected.index(expected[-1])]


def test_the_usual_file_is_chosen_and_otherwise_the_error_gives_the_way_out():
    assert (
        choose_model(["onnx/decoder_model.onnx", "onnx/decoder_model_merged.onnx"], "a/b")
        == "onnx/decoder_model_merged.onnx"
    )
    assert choose_model(["config.json", "cpu/phi.onnx"], "a/b") == "cpu/phi.onnx"
    with pytest.raises(UserError, match=r"a/b/cpu/model\.onnx\n  a/b/gpu/model\.onnx"):
        choose_model(["cpu/model.onnx", "gpu/model.onnx"], "a/b")
    with pytest.raises(UserError, match=r"builder -m a/b -o \./b-onnx"):
        choose_model(["model.safetensors"], "a/b", "a/b")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", "{}", "not a valid tokenizer"),
        ("config.json", "[", "not a JSON object"),
        ("chat_template.jinja", "{{ raise_exception('no users') }}", "no users. Use --raw"),
        ("chat_template.jinja", "{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_a_damaged_file_is_named(folder, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(UserError, match=message):
        TextFormat.of(local_files(folder / "onnx/model.onnx")).encode("w1", is_raw=False)
