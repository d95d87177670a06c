import pytest

from gradrail import SpecError
from gradrail._spec.documents import difference, load_document, merge, parse_assignments

CLEAN = "name: café\noptimizer:\n  learning_rate: 1e-4\n"
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 50)}]}}\n" for n in range(1, 6)
)
YAML_1_2_ONLY = "dotted: &x.y 1\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"# a title\n---\n\n{CLEAN}\n\n".encode(),
        '{"name": "café", "optimizer": {"learning_rate": 1e-4}}'.encode(),
    ],
)
def test_yaml_reads_the_same_however_it_was_saved_and_1e_4_is_a_number(content):
    expected = {"name": "café", "optimizer": {"learning_rate": 0.0001}}
    assert load_document(content, is_json=False) == expected


@pytest.mark.parametrize(
    ("content", "is_json", "cause"),
    [
        ("", False, "empty"),
        ("\n", True, "empty"),
        ("a:\n\tb: 1", False, "Indent with spaces"),
        ("- a", False, "mapping"),
        ("a: 1\nb: [1\nc: 2", False, "line 3"),
        ("a: 1\na: 2", False, "duplicate key"),
        ('{"a": 1, "a": 2}', True, "'a' is given twice"),
        ('{"a": 1,}', True, "line 1 column"),
        ("a: !!python/object/apply:os.getcwd []", False, "Not valid YAML"),
        ("a: !%C0%80 1", False, "line 1, column 5"),
        ("a: b: c", False, "a `:` is out of place"),
        ("a: 1\nsteps 5\nb: 2", False, "line 2 needs a `:`"),
        ("a: {b: 1\nc: 2", False, "the `{` of line 1 needs"),
        ("a: 'b\nc: 2", False, "the quote of line 1 is not closed"),
        ("a:\n  b: 1\n c: 2", False, "Line it up"),
        ("a: @b", False, "cannot begin with `@`"),
        ("a: *.csv", False, "Put the value in quotes"),
        ('a: "C:\\Users"', False, "Use single ones"),
        ("a: 2026-13-45", False, "Not valid YAML"),
        ("a: 1\n---\nb: 2", False, "single document"),
        ("a: " + "x" * 70_000, False, "64 KiB"),
        ("[" * 30_000, True, "deeper than"),
        ("a: " + "[" * 30_000, False, "deeper than"),
        (YAML_1_2_ONLY + "a: " + "[" * 17 + "@", False, "deeper than"),  # before `@` is reached
        ("a: &a [*a]", False, "deeper than"),
        (BOMB, False, "20,000 values"),
        (MERGE_BOMB, False, "20,000 values"),
        ("a: [" + "1," * 30_000, False, "20,000 values"),  # before the missing bracket is reached
        (YAML_1_2_ONLY + BOMB, False, "20,000 values"),
        (YAML_1_2_ONLY + "a:\n" + "- " * 17, False, "deeper than"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_document_that_cannot_be_read_names_the_cause(content, is_json, cause):
    with pytest.raises(SpecError, match=cause):
        load_document(content.encode(), is_json=is_json)


@pytest.mark.parametrize("is_json", [False, True])
def test_a_document_at_a_limit_is_read_and_one_past_it_is_refused(is_json):
    def read(value):
        return load_document(f'{{"a": {value}}}'.encode(), is_json=is_json)["a"]

    deepest = "[" * 14 + "1" + "]" * 14
    assert str(read(deepest)) == deepest
    with pytest.raises(SpecError, match="16 levels"):
        read(f"[{deepest}]")
    assert len(read([1] * 19_996)) == 19_996
    with pytest.raises(SpecError, match="20,000 values"):
        read([1] * 20_000)


def test_yaml_1_2_is_read_whole_and_without_warnings(recwarn):
    content = YAML_1_2_ONLY + "a: [&n 1, &n 2, *n, *x.y]\nb: {uri: s3://c/d?e, f: no}\n"
    expected = {"dotted": 1, "a": [1, 2, 2, 1], "b": {"uri": "s3://c/d?e", "f": "no"}}
    assert load_document(content.encode(), is_json=False) == expected
    assert not recwarn.list


def test_another_encoding_is_named_as_the_cause():
    with pytest.raises(SpecError, match="Save it as UTF-8"):
        load_document(CLEAN.encode("cp1252"), is_json=False)


def test_assignments_are_yaml_except_for_names():
    patch = parse_assignments(["a.b=1e-4", "a.c=[1, 2]", "name=2026: x=1", "d=null"])
    assert patch == {"a": {"b": 1e-4, "c": [1, 2]}, "name": "2026: x=1", "d": None}


@pytest.mark.parametrize("assignment", ["steps", "=1", "a..b=1"])
def test_a_malformed_assignment_shows_the_form(assignment):
    with pytest.raises(SpecError, match=r"field\.path=value"):
        parse_assignments([assignment])


def test_a_difference_is_the_patch_between_two_documents():
    old, new = (
        {"a": {"b": 1, "c": 2}, "d": 3, "e": 4},
        {"a": {"b": 1, "c": 5}, "d": 3, "f": {"g": 6}},
    )
    assert difference(old, new) == {"a": {"c": 5}, "e": None, "f": {"g": 6}}
    assert merge(old, difference(old, new)) == new
