"""Chats and pairs, from a user's file to the tokens that are scored."""

import csv
import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradrail._protocol import WorkerConfig
from gradrail._spec import parse_spec
from gradrail._spec.pretrained import PretrainedUse
from gradrail.service.counting import count_examples
from gradrail.trainer.data.pretrained import PretrainedFiles, open_pretrained
from gradrail.trainer.data.records.fields import RecordReader
from gradrail.trainer.data.records.formatting import Example, Formatter
from gradrail.trainer.data.records.packing import Sequences
from gradrail.trainer.data.sources import load_for_job
from gradrail.trainer.errors import InputError
from tests.support import pretrained as tiny
from tests.support.specs import tiny_fine_tuning, tiny_language_model
from tests.support.training import zipped

PAIRS = [{"prompt": f'Größe {n}, "bitte"?', "completion": f" Ja;\n{n}"} for n in range(12)]
READER = RecordReader(parse_spec(tiny_fine_tuning()).data)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("base") / "tiny")


@pytest.fixture
def load(base, tmp_path):
    def load(path, spec=None, **changes):
        folder = tmp_path / f"job-{len([*tmp_path.iterdir()])}"
        folder.mkdir()
        spec = parse_spec(spec or tiny_fine_tuning(**changes))
        (folder / "dataset").symlink_to(path)
        if spec.pretrained:
            (folder / spec.pretrained.file).symlink_to(zipped(base))
        return load_for_job(spec, WorkerConfig(), folder, {"dataset": path.name})

    return load


def formatter_of(base, template=None):
    return Formatter(PretrainedFiles("tiny", lambda _: base), template)


def scored_text(formatter, row):
    tokens, is_scored, _ = formatter.example(READER.read(row))
    return formatter.tokenizer.decode(tokens[is_scored].tolist())


def contents(data):
    return [(it.tokens.tolist(), it.is_scored.tolist()) for it in data.examples.examples]


@pytest.mark.parametrize("name", ["llama", pytest.param(tiny.SMOL, marks=pytest.mark.long)])
def test_ids_and_masks_are_those_of_transformers(name, base):
    formatter = formatter_of(base)
    if name == tiny.SMOL:
        files = open_pretrained(PretrainedUse("pretrained", name, None), WorkerConfig(), base)
        formatter = Formatter(files, None)
    for number, chat in enumerate(tiny.CHATS):
        found = formatter.example(READER.read({"messages": chat}))[:2]
        np.testing.assert_array_equal(found, np.load(tiny.RECORDED)[f"chat {number} {name}"])


TURNS = [
    {"role": role, "content": text}
    for role, text in zip(["user", "assistant"] * 2, "wxyz", strict=True)
]
EACH = "{%% for m in messages %%}%s{%% endfor %%}"


@pytest.mark.parametrize(
    ("template", "row", "scored"),
    [
        (None, {"messages": TURNS}, "x<|im_end|>\nz<|im_end|>\n"),
        (None, {"prompt": TURNS[:3], "completion": TURNS[3:]}, "z<|im_end|>\n"),
        (None, {"messages": [TURNS[0], TURNS[1] | {"weight": 0}, *TURNS[2:]]}, "z<|im_end|>\n"),
        (
            None,
            {"Conversations": [{"from": "human", "value": "w"}, {"from": "gpt", "value": "x"}]},
            "x<|im_end|>\n",
        ),
        (None, {"instruction": "a", "input": "b", "output": 7}, "7<|im_end|>\n"),
        (None, {"text": "whole"}, "whole<|im_end|>"),
        ("none", {"prompt": "a", "completion": " b"}, " b<|im_end|>"),
        ("none", {"messages": TURNS[:2]}, " x<|im_end|>\n"),
        (
            EACH
            % (
                "[{% if m.role == 'user' %}{{ m.content }}{% else %}"
                "{% generation %}{{ m.content }}!{% endgeneration %}{% endif %}]"
            ),
            {"messages": TURNS},
            "x!z!",
        ),
        (
            EACH % "{{ '<think>' if loop.last else '' }}{{ m.content }}|" + "END",
            {"messages": TURNS},
            "x|z|END",
        ),
    ],
)
def test_only_the_assistant_s_tokens_are_scored(template, row, scored, base):
    assert scored_text(formatter_of(base, template), row) == scored


@pytest.mark.parametrize(
    "template",
    ["{{ messages.__class__.__mro__[1] }}", "{{ messages.pop() }}", "{{ raise_exception('no') }}"],
)
def test_a_template_cannot_leave_its_sandbox(template, base):
    with pytest.raises(ValueError, match="is refused by the chat template"):
        scored_text(formatter_of(base, template), {"messages": TURNS})


LAST_ONLY = EACH % (
    "{% if m.role == 'user' %}[INST]{{ messages[0].content if loop.last else '' }}{{ m.content }}"
    "[/INST]{% elif m.role == 'assistant' %} {{ m.content }}</s>{% endif %}"
)


def test_an_answer_is_not_mistaken_for_markup_and_nothing_is_dropped_in_silence(base):
    formatter = formatter_of(base, LAST_ONLY)
    assert scored_text(formatter, {"prompt": "w", "completion": "N"}) == "N</s>"
    with pytest.raises(ValueError, match="a system message that the chat template leaves out"):
        scored_text(formatter, {"system": "Be brief.", "messages": TURNS})
    with pytest.raises(ValueError, match="tool calls that the chat template leaves out"):
        scored_text(formatter, {"messages": [TURNS[0], {"role": "assistant", "tool_calls": [{}]}]})
    named = RecordReader(parse_spec(tiny_fine_tuning(data={"completion": "context"})).data)
    assert named.read({"question": "a", "context": "b"}).messages[0]["content"] == "a"


def test_every_form_begins_as_the_tokenizer_begins_a_text(tmp_path):
    path = tiny.write_model(tmp_path / "m", template=None) / "tokenizer.json"
    start, text = (
        {"SpecialToken": {"id": "s", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    )
    adding = {"type": "TemplateProcessing", "single": [start, text]}
    adding["pair"] = [start, text, {"Sequence": {"id": "B", "type_id": 1}}]
    adding["special_tokens"] = {"s": {"id": "s", "ids": [0], "tokens": [tiny.SPECIAL[0]]}}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"post_processor": adding}))
    for row in ({"messages": TURNS}, PAIRS[0], {"text": "a"}):
        tokens = formatter_of(path.parent).example(READER.read(row)).tokens
        assert np.flatnonzero(tokens == 0).tolist() == [0]


def test_a_private_workbook_s_log_says_nothing_of_its_rows(load, tmp_path, capsys):
    pd.DataFrame([*PAIRS, {"prompt": "Total", "completion": "12"}]).to_excel(
        tmp_path / "a.xlsx", index=False, startrow=2
    )
    load(tmp_path / "a.xlsx", privacy={"epsilon": 8, "examples": 20})
    assert capsys.readouterr().out == "Training privately on at most 20 examples of shape (64,).\n"


def test_each_way_of_saving_gives_the_same_examples_and_the_server_counts_them(load, tmp_path):
    clean = tiny.write_lines(tmp_path / "clean.jsonl", PAIRS)
    frame, lines = pd.DataFrame(PAIRS), clean.read_text()
    files = {
        "windows.txt": ("\ufeff\n" + lines.replace("\n", "\n\n")).replace("\n", "\r\n").encode(),
        "list.json": json.dumps(PAIRS, indent=2).encode(),
        "small.jsonl.gz": gzip.compress(lines.encode()),
        "plain.csv": frame.to_csv(index=False).encode(),
        "excel.csv": (
            "\ufeffOur data\n\n"
            + frame.set_axis(["Question", "ANSWER"], axis=1).to_csv(sep=";")
            + ";;\n"
        ).encode(),
        "quoted.tsv": frame.to_csv(sep="\t", quoting=csv.QUOTE_ALL).encode(),
        "table.parquet": frame.to_parquet(),
    }
    (tmp_path / "folder").mkdir()
    shutil.copy(clean, tmp_path / "folder")
    (tmp_path / "folder" / "README.md").write_text("About the data.")
    files["folder.zip"] = zipped(tmp_path / "folder").read_bytes()
    expected = contents(load(clean))
    for name, content in files.items():
        (path := tmp_path / name).write_bytes(content)
        assert contents(load(path)) == expected, name
        with path.open("rb") as file:
            assert 12 <= count_examples(file, name, parse_spec(tiny_fine_tuning())) <= 13, name
    assert load(tmp_path / "excel.csv").source_of(2) == "excel.csv, line 8"

    chats = pd.DataFrame(tiny.some_chats(12))
    chats.to_parquet(tmp_path / "chats.parquet")
    chats.map(json.dumps).to_csv(tmp_path / "chats.csv")
    expected = contents(load(tiny.write_lines(tmp_path / "chats.jsonl", tiny.some_chats(12))))
    assert (
        contents(load(tmp_path / "chats.parquet"))
        == contents(load(tmp_path / "chats.csv"))
        == expected
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"prompt": "secret", "completion": "b"', "is not valid JSON"),
        ('{"prompt": "secret\\ud800", "completion": "b"}', "is not valid JSON"),
        ("[" * 5000, "is not valid JSON"),
        ('"secret"', "is not an object"),
        ('{"prompt": "", "completion": "secret"}', "has an empty `prompt`"),
        ('{"prompt": "secret"}', "has no `completion`"),
        ('{"prompt": "secret", "completion": " "}', "has an empty `completion`"),
        (
            '{"prompt": {"secret": 1}, "completion": "b"}',
            "has something other than text in `prompt`",
        ),
        ('{"messages": [{"role": "user", "content": "secret"}]}', "has no message of the role"),
        ('{"messages": [{"role": "secret", "content": "a"}]}', "has no `role`"),
        ('{"messages": [{"role": "assistant"}]}', "has no `content` in message 1"),
        ('{"messages": "secret"}', "has `messages` that is not a JSON list"),
    ],
)
def test_a_bad_line_is_named_but_not_quoted_and_can_be_excluded(line, words, load, tmp_path):
    lines = [*map(json.dumps, PAIRS)]
    (path := tmp_path / "a.jsonl").write_text("\n".join([*lines[:3], "", line, *lines[3:]]))
    with pytest.raises(InputError) as caught:
        load(path)
    assert str(caught.value).startswith(f"a.jsonl, line 5 {words}")
    assert str(caught.value).endswith("set `data.exclude` to [3].")
    assert "secret" not in str(caught.value)
    assert 3 not in load(path, data={"exclude": [3], "holdout": 0}).training


def test_the_log_counts_what_was_cut_short(load, tmp_path, capsys):
    long = [{"prompt": "a", "completion": "b" * 99}, {"prompt": "a" * 99, "completion": "b"}]
    data = load(tiny.write_lines(tmp_path / "a.jsonl", [*PAIRS, *long]))
    words = "2 of the 14 examples of a.jsonl were cut short at 64 tokens, and 1 of those were left"
    assert words in capsys.readouterr().out
    assert "a.jsonl, line 13" in data.warnings[0]
    assert data.examples.sizes[-2:].tolist() == [64, 0]
    with pytest.raises(InputError, match=r"Raise `model\.sequence_length`"):
        load(tmp_path / "a.jsonl", model={"sequence_length": 8})


def test_plain_text_is_scored_once_throughout_and_its_end_is_held_out(load, tmp_path):
    (path := tmp_path / "a.txt").write_text(text := "".join(f"Line {n:04}.\n" for n in range(200)))
    data = load(path)
    scored = np.concatenate([it.tokens[it.is_scored] for it in data.examples.examples])
    assert data.formatter.tokenizer.decode(scored.tolist()) == text[1:]
    assert data.held_out.min() > data.training.max()
    assert data.source_of(1) == "a.txt, lines 6 to 12"


def test_a_model_from_scratch_can_have_subwords_and_says_when_its_text_is_chats(load, tmp_path):
    chats = tiny.write_lines(tmp_path / "chats.jsonl", tiny.some_chats())
    data = load(chats, tiny_language_model(model={"tokenizer": {"dataset": "0"}}))
    assert len(data.encoding.tokenise("user")) == 1
    assert data.encoding.detokenise(data.encoding.tokenise("Größe").tolist()) == "Größe"
    assert data.source_of(0) == "chats.jsonl, line 1"
    assert "is read as plain text" in load(chats, tiny_language_model()).warnings[0]


@given(st.lists(st.integers(0, 16), min_size=1, max_size=60))
def test_packing_holds_each_example_once_and_wastes_little(sizes):
    examples = [Example(np.arange(it + 1), np.ones(it + 1, bool)) for it in sizes]
    sequences = Sequences(examples, 16, is_packed=True)
    rows = sequences.rows(sequences.groups(np.arange(len(sizes))))
    owners = rows["owner"][rows["is_scored"] > 0]
    assert np.bincount(owners, minlength=len(sizes)).tolist() == sizes
    assert (rows["is_scored"].sum(axis=1) <= 8).sum() <= 1
