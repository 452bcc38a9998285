"""CSV files of labelled texts, and the tokenizer that travels in the bundle."""

import csv
import json
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest
from torch import nn

import edgemapo
from edgemapo.aggregator.brokers.embedded import embedded_broker, free_port
from edgemapo.aggregator.fleet import init
from edgemapo.core.errors import UserError
from edgemapo.core.notices import in_public
from edgemapo.edge_client.data.csv.texts import holds_texts
from edgemapo.edge_client.data.media import texts
from edgemapo.edge_client.data.media.tokenizing import Tokenizer
from edgemapo.edge_client.data.source import Source, read_table, summary
from edgemapo.export.sample.rows import describe
from edgemapo.flashing.data.selection import select_data

TOPICS = {"money": ["card", "bank", "钱"], "weather": ["rain", "sun", "дождь"]}
FILLERS = ["the", "my", "is", "a", "today", "not", ",", '"']
WORDS = ["[UNK]", "[PAD]", "[CLS]", *FILLERS, *TOPICS["money"], *TOPICS["weather"]]
FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [{"id": number, "content": word, **FLAGS} for number, word in enumerate(WORDS[:3])],
    "normalizer": {"type": "Lowercase"},
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[CLS]", 2]},
    "model": {"type": "WordLevel", "unk_token": "[UNK]", "vocab": {word: at for at, word in enumerate(WORDS)}},
}


class Bag(nn.Module):
    def __init__(self, outputs=2):
        super().__init__()
        self.words, self.head = nn.Embedding(len(WORDS), 8), nn.Linear(8, outputs)

    def forward(self, ids, mask):
        return self.head((self.words(ids) * mask[..., None]).sum(dim=1))


def lines(count=200):
    random = np.random.default_rng(0)
    for number in range(count):
        topic = list(TOPICS)[number % 2]
        words = [*random.choice(FILLERS, random.integers(2, 6)), random.choice(TOPICS[topic])]
        yield ("\n" if number % 7 == 0 else " ").join(random.permutation(words)), topic, ("ann", "bo")[number % 3 == 0]


def write(path, rows, header=("message", "topic", "device"), **dialect):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    write(folder / "notes.csv", lines())
    return folder


@pytest.fixture(scope="module")
def sample(folder):
    return describe(Bag(), folder / "notes.csv", None, tokenizer=folder, text="message")[1]


@pytest.fixture(scope="module")
def exported(folder):
    return edgemapo.export_model(Bag(), folder / "m.bundle", data=folder / "notes.csv", tokenizer=folder, tokens=8)


@pytest.fixture
def read(sample):
    return lambda path: read_table(path, sample.form, tokenizer=lambda: sample.tokenizer)


def tokens(table):
    return [[WORDS[token] for token in row if token > 2] for row in table.x.arrays["ids"].tolist()]


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";"}, {"delimiter": "\t"}, {"quoting": csv.QUOTE_ALL}])
def test_texts_may_hold_breaks_commas_quotes_and_any_script(read, tmp_path, dialect):
    rows = [("money", 'My , "\r\n钱'), ("weather", "ДОЖДЬ"), ("", "no label"), ("money", "the " * 50)]
    table = read(write(tmp_path / "a.csv", rows, ("Topic", "MESSAGE"), **dialect))
    assert tokens(table) == [["my", ",", '"', "钱"], ["дождь"], ["the"] * 6]
    assert table.x.arrays["ids"][1].tolist() == [2, WORDS.index("дождь"), 2, 1, 1, 1, 1, 1]
    assert table.x.arrays["mask"].sum(axis=1).tolist() == [6, 3, 8]
    assert [table.labels[place] for place in table.y] == ["money", "weather", "money"]


def test_a_tab_separated_corpus_need_not_close_its_quotes(read, tmp_path):
    (tmp_path / "a.tsv").write_text('message\ttopic\n" my card\tmoney\nsun\tweather\nrain\tweather\n')
    assert tokens(read(tmp_path / "a.tsv")) == [['"', "my", "card"], ["sun"], ["rain"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"message,topic\nsun,weather\nrain,weather\nmy card, my bank,money\n", "Line 4 .* Put quotes around the text"),
        (b'message,topic\nsun,weather\n"my card,money\nrain,weather\n', "line 3 .* Close each quote"),
        (b"message,topic\ncaf\xe9,money\n", "Line 2 .* not UTF-8"),
        (b"body,topic\nmy card,money\n", "no column 'message'"),
    ],
)
def test_a_faulty_file_is_refused_and_its_text_stays_on_the_device(read, tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UserError, match=message) as caught:
        read(tmp_path / "a.csv")
    assert caught.value.notice and "card" not in in_public(caught.value)


def test_a_growing_log_keeps_its_sides_and_only_its_new_texts_are_encoded(sample, tmp_path, monkeypatch):
    source, rows = Source(tmp_path, sample.form, tokenizer=lambda: sample.tokenizer), list(lines())
    write(tmp_path / "a.csv", rows[:150])
    before, encoded, encode = source.read(), [], Tokenizer.encode
    monkeypatch.setattr(Tokenizer, "encode", lambda self, text: encoded.append(text) or encode(self, text))
    with write(tmp_path / "a.csv", rows).open("a") as file:
        file.write('"still being\n')
    after = source.read()
    assert len(after.x) == 200 and len(encoded) == 50 and tokens(after)[:150] == tokens(before)
    assert (after.held_out[:150] == before.held_out).all() and 20 < after.held_out.sum() < 60
    write(tmp_path / "a.csv", rows[:40:-1])
    assert (source.read().held_out == after.held_out[:40:-1]).all()


def test_too_many_texts_are_refused(read, folder, monkeypatch):
    monkeypatch.setattr(texts, "MAX_TOKENS", 800)
    with pytest.raises(UserError, match="over 100 texts"):
        read(folder / "notes.csv")


def test_a_device_without_the_library_says_how_to_get_it(read, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    for attempt in (read, summary):
        with pytest.raises(UserError, match="needs the tokenizers library") as caught:
            attempt(folder / "notes.csv")
        assert "Flash it again with --bundle" in in_public(caught.value)


def test_a_label_may_be_a_number_to_predict(folder, tmp_path):
    path = write(tmp_path / "a.csv", [(text, len(text) / 4) for text, *_ in lines()], ("text", "stars"))
    rows, data = describe(Bag(outputs=1), path, None, tokenizer=folder)
    assert not rows.classes and rows.target_mean and data.y[:3].tolist() == [len(each[0]) / 4 for each in lines(3)]


def test_export_asks_for_a_tokenizer_and_for_a_header(folder, tmp_path):
    with pytest.raises(UserError, match="Give --tokenizer"):
        describe(Bag(), folder / "notes.csv", None)
    first, *others = lines()
    with pytest.raises(UserError, match="seems to have no header"):
        describe(Bag(), write(tmp_path / "a.csv", others, first), None, tokenizer=folder, label=2)


def test_a_kit_gets_only_its_own_texts(read, folder, tmp_path):
    selected = select_data(folder / "notes.csv", name="bo", others=["ann"], scratch=tmp_path)
    assert selected.has_texts and tokens(read(selected.files["notes.csv"])) == tokens(read(folder / "notes.csv"))[::3]
    readings = write(tmp_path / "a.csv", [(1, 2, 3, text) for text, *_ in lines()], ("a", "b", "c", "remark"))
    assert not holds_texts([str(readings)])


@pytest.mark.slow
def test_a_hugging_face_model_under_peft_brings_its_own_tokenizer(folder):
    from peft import LoraConfig, get_peft_model
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(WORDS), pad_token_id=1, name_or_path=str(folder), **sizes)
    for task_type in (None, "SEQ_CLS"):
        model = get_peft_model(BertForSequenceClassification(config), LoraConfig(task_type=task_type))
        rows, _ = describe(model, folder / "notes.csv", None)
        assert [(each.name, each.tokens) for each in rows.inputs] == [("input_ids", 17), ("attention_mask", None)]


@pytest.mark.slow
def test_a_client_learns_and_the_finished_files_agree_with_it(exported, folder, processes, tmp_path):
    with embedded_broker(free_port()) as address:
        client = processes.client(address, "ann", folder / "notes.csv", "--once")
        edgemapo.serve(exported.path, tmp_path / "run", broker=str(address), rounds=30, min_devices=1)
        assert client.wait(10) == 0
    model, asked = edgemapo.current_model(tmp_path / "state-ann"), ["My card is not", "дождь today"]
    assert model.labels(asked).tolist() == ["money", "weather"] and model.labels("the sun").tolist() == ["weather"]
    for _ in range(2):  # it may replace its own files
        written = edgemapo.finish(tmp_path / "run", tmp_path / "m.onnx")
    ids, mask = np.array([Tokenizer(written[1].read_bytes()).encode(text) for text in asked]).transpose(1, 0, 2)
    output = onnxruntime.InferenceSession(written[0]).run(None, {"ids": ids, "mask": mask})[0]
    np.testing.assert_allclose(output, model(asked), atol=1e-4)


@pytest.mark.slow
def test_a_changed_tokenizer_is_noticed(exported, tmp_path):
    with zipfile.ZipFile(exported.path) as old, zipfile.ZipFile(tmp_path / "m.bundle", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"card"', b'"cart"'))
    with pytest.raises(UserError, match=r"checksum of tokenizer\.json"):
        edgemapo.Bundle(tmp_path / "m.bundle").tokenizer()


@pytest.mark.slow
def test_only_a_kit_for_text_has_the_library(exported, folder, data_file, tmp_path):
    init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    kits = {
        "ann": {"data": folder / "notes.csv"},
        "bo": {"data_path": "/srv/notes", "bundle": exported.path},
        "cy": {"data": data_file},
    }
    for name, options in kits.items():
        edgemapo.flash(tmp_path / name, fleet=tmp_path / "fleet", name=name, **options)
    assert [len(list(tmp_path.glob(f"{name}/wheels/tokenizers-*"))) for name in kits] == [1, 1, 0]
