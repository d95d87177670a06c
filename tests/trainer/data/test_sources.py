"""Text, labelled data, and data that is read as a private job's spec declares it."""

import gzip
import unicodedata

import numpy as np
import pytest

from gradrail._protocol import WorkerConfig
from gradrail._spec import parse_spec
from gradrail._spec.data import BUILTIN_EXAMPLES
from gradrail._spec.uploads import DATASET_FILE
from gradrail.trainer.data.batches import Batches, Epochs
from gradrail.trainer.data.builtin import BUILTIN
from gradrail.trainer.data.sources import load_for_job
from gradrail.trainer.errors import InputError
from tests.support.data import light_and_dark, noise, verses, write_zip
from tests.support.specs import tiny_language_model

TEXT = verses()
PRIVACY = {"epsilon": 3, "examples": 500}
ROWS = "age,job,y\n" + "20,cook,no\n60.5,Nurse,yes\n" * 5
COLUMNS = {"age": {"min": 0, "max": 100}, "job": {"categories": ["cook", "nurse", "pilot"]}}


@pytest.fixture
def load(tmp_path):
    def read(content, spec):
        if isinstance(content, dict):
            write_zip(tmp_path / DATASET_FILE, content)
        elif content is not None:
            (tmp_path / DATASET_FILE).write_bytes(content)
        return load_for_job(parse_spec(spec), WorkerConfig(), tmp_path, {DATASET_FILE: "upload"})

    return read


def classifier(kind, privacy=PRIVACY, **data):
    data |= {"dataset": "0", "kind": kind}
    return {"task": "classifier", "data": data, "privacy": privacy}


def private_table(**columns):
    return classifier("table", label="y", classes=["yes", "no"], columns=COLUMNS | columns)


def test_the_servers_counts_of_the_built_in_data_are_right():
    assert {name: len(make().examples) for name, make in BUILTIN.items()} == BUILTIN_EXAMPLES


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        (unicodedata.normalize("NFD", TEXT).encode(), {}),
        (TEXT.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(TEXT.encode()), {}),
        ({"b.TXT": TEXT[999:], "a.md": TEXT[:999], ".DS_Store": "x", "c.png": "x"}, {}),
    ],
    ids=["CRLF and BOM", "decomposed", "UTF-16", "gzip", "folder"],
)
def test_text_reads_the_same_however_it_is_saved(load, content, options):
    clean = load(TEXT.encode(), tiny_language_model())
    data = load(content, tiny_language_model(data=options))
    assert data.encoding.vocabulary == clean.encoding.vocabulary
    np.testing.assert_array_equal(data.examples, clean.examples)


def test_the_last_tenth_is_held_out_and_training_starts_anywhere_in_the_rest(load):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    data = load(text.encode(), tiny_language_model())
    assert data.encoding.detokenise(data.test.examples.ravel().tolist()) == text[900:999]
    seen = Batches(data, Epochs(64, 0), 1).for_steps(range(1, 200))["examples"].reshape(-1, 9)
    assert (np.diff(seen) == 1).all()
    assert set(seen[:, 0]) == set(range(891))


def test_private_text_is_bytes_in_sequences_that_share_nothing(load):
    data = load(TEXT[:1500].encode(), tiny_language_model(privacy=PRIVACY))
    assert (data.encoding.size, data.test, data.augment) == (256, None, None)
    assert data.examples.tobytes() == (text := TEXT[:1500].encode())[: len(text) // 9 * 9]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "upload is empty"),
        (b"x" * 80, "80 characters, which is too short for a `model.sequence_length` of 8.*91"),
        ("é".encode("cp1252") * 200, "is not utf-8 text"),
        (b"\x89PNG" * 200, "is not plain text"),
        ({"a.docx": "x", "b.pdf": "x"}, "has no file that ends in .txt"),
    ],
    ids=lambda value: "",
)
def test_text_that_cannot_be_learnt_is_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content, tiny_language_model())


def test_no_row_changes_a_private_tables_encoding_or_how_other_rows_are_read(load, capsys):
    first = load(ROWS.encode(), private_table())
    second = load(f'Title\n{ROWS}"999,5",PILOT,no\n'.encode(), private_table())
    assert first.encoding.model_dump() == second.encoding.model_dump()
    np.testing.assert_array_equal(first.examples, second.examples[:10])
    assert first.labels.tolist() == [1, 0] * 5
    age, job = (c.cells(second.examples[:, n]) for n, c in enumerate(first.encoding.learnt))
    assert (age[[0, 1, -1]].tolist(), job[-1]) == ([20, 60.5, 100], "pilot")
    assert len(set(capsys.readouterr().out.splitlines())) == 1


def test_private_arrays_take_their_range_and_classes_from_the_spec(load, tmp_path):
    with (tmp_path / DATASET_FILE).open("wb") as file:
        np.savez(file, x=noise(20, 4, 4) // 4 + 9, y=[7, 2] * 10)
    data = load(None, classifier("images"))
    assert (data.encoding.black, data.encoding.white) == (0, 255)
    assert ([*data.encoding.classes], [*data.labels[:2]]) == ([*"0123456789"], [7, 2])


@pytest.mark.parametrize(
    ("content", "spec", "message"),
    [
        (ROWS, classifier("table", None, label="wage"), "data.label: upload has no column `wage`"),
        (ROWS + "5,cook,\n", classifier("table", None, label="y"), "`y` is empty in 1 rows"),
        (ROWS.replace("yes", "no"), classifier("table", None, label="y"), "at least two"),
        (ROWS + "5,spy,no\n", private_table(), "row 12, column `job`: 'spy' is not a value"),
        (ROWS + ",cook,no\n", private_table(), "row 12, column `age`.*`optional: true`"),
        (ROWS + "5,cook,maybe\n", private_table(), "the class 'maybe', which is not among"),
        (ROWS.replace("job", "post"), private_table(), "`post` of upload is not described"),
        (ROWS + "5,cook,no\n" * 500, private_table(), "has 510 examples.*at most 500"),
        (light_and_dark(), classifier("images"), "needs `data.size` and `data.channels`"),
        (light_and_dark(), classifier("images", size=8, channels=1), "has the class 'dark'"),
    ],
    ids=lambda value: "",
)
def test_data_that_does_not_suit_the_spec_is_refused(load, content, spec, message):
    with pytest.raises(InputError, match=message):
        load(content.encode() if isinstance(content, str) else content, spec)
