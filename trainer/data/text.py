"""Makes a data set of text: sequences of tokens, each one longer than the model's input."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradrail._formats import JSON_ENDINGS, TEXT_ENDINGS, format_of
from gradrail._spec.data import MAX_VOCABULARY, Data
from gradrail._text import MAX_TEXT_BYTES, pieces

from ..errors import InputError
from .archives import Archive, File, gunzip
from .dataset import Dataset
from .encoding import Array, Batch, Encoding, Random
from .locations import Listing
from .records.files import first_object
from .tokenizer import Tokenizer

UNKNOWN = "\ufffd"
# The fewest sequences to train on. With random offsets, each is cut from a span twice its length.
_MIN_SEQUENCES = 9


class Tokens(Encoding):
    kind: Literal["text"] = "text"
    vocabulary: str | None
    """The characters in the order of their token ids. If None, the tokens are UTF-8 bytes,
    or those of `tokenizer`."""
    tokenizer: str | None = None
    """The text of a pretrained model's tokenizer.json."""

    @property
    def size(self) -> int:
        if self.tokenizer:
            return self._subwords.size
        return 256 if self.vocabulary is None else len(self.vocabulary)

    def tokenise(self, text: str) -> Array:
        if self.tokenizer:
            return np.array(self._subwords.encode(text), np.int32)
        if self.vocabulary is None:
            return np.frombuffer(text.encode(errors="replace"), np.uint8)
        found: Array = self._numbers[_code_points(text)]
        return found

    def detokenise(self, tokens: list[int]) -> str:
        if self.tokenizer:
            return self._subwords.decode(tokens)
        if self.vocabulary is None:
            return bytes(tokens).decode(errors="replace")
        return "".join(self.vocabulary[token] for token in tokens)

    def encode(self, examples: Array, random: Random) -> Array:
        return examples.astype(np.int32)

    def _made_up_inputs(self, count: int, random: Random) -> Batch:
        return {"examples": random.integers(self.size, size=(count, *self.shape), dtype=np.int32)}

    def meaning(self) -> dict[str, list[Any]]:
        digest = self.tokenizer and hashlib.sha256(self.tokenizer.encode()).hexdigest()
        own = {"tokenizer": [digest]} if digest else {}
        return {"characters": list(self.vocabulary or ""), **own, **super().meaning()}

    @cached_property
    def _subwords(self) -> Tokenizer:
        assert self.tokenizer
        return Tokenizer(self.tokenizer)

    @cached_property
    def _numbers(self) -> Array:
        assert self.vocabulary
        numbers = np.full(0x110000, self.vocabulary.index(UNKNOWN), np.uint16)
        numbers[_code_points(self.vocabulary)] = np.arange(self.size)
        return numbers


def read_text(
    listing: Listing,
    config: Data,
    length: int,
    *,
    shifting: bool,
    tokenizer: Tokenizer | None = None,
) -> Dataset:
    """Returns a data set of sequences of `length + 1` tokens.

    With `shifting`, a sequence starts at a random offset each time it is used. Without it, no two
    sequences share a token.
    """
    texts, unit = list(_texts(listing, config)), "tokens" if tokenizer else config.tokens
    vocabulary = None if tokenizer else _vocabulary([it for _, it in texts], listing.name, config)
    definition = tokenizer.definition if tokenizer else None
    encoding = Tokens(shape=[length + 1], vocabulary=vocabulary, tokenizer=definition)
    tokens, file_starts = _tokens(texts, encoding, listing.name)
    held = round(len(tokens) * config.holdout)
    training, window = tokens[: len(tokens) - held], length + 1
    if len(training) < _MIN_SEQUENCES * window or (config.holdout and held < window):
        least = max(_MIN_SEQUENCES / (1 - config.holdout), config.holdout and 1 / config.holdout)
        raise InputError(
            f"{listing.name} has {len(tokens):,} {unit}, which is too short for a "
            f"`model.sequence_length` of {length}: that needs {int(least * window) + 1:,}. Use "
            "more text, or shorter sequences."
        )
    print(
        f"Training on {len(training):,} {unit} of {encoding.size:,} kinds, with "
        f"{held:,} more held out."
    )
    test = _sequences(tokens[len(training) :], encoding) if held else None
    span = 2 * window - 1 if shifting else window
    locate = partial(_lines_of, tokens, file_starts, encoding, span)
    data = replace(
        _sequences(training, encoding),
        test=test,
        locate=locate,
        excluded=config.exclude,
        warnings=[*_looks_like_records(*texts[0])],
    )
    if not shifting:
        return data
    stretches = sliding_window_view(training, span)[::window]
    return replace(data, examples=stretches, augment=partial(_shifted, window))


def read_text_as(listing: Listing, config: Data, encoding: Tokens) -> Dataset:
    tokens, _ = _tokens(list(_texts(listing, config)), encoding, listing.name)
    if len(tokens) < encoding.shape[0]:
        raise InputError(
            f"{listing.name} has {len(tokens):,} tokens, which is too short for a "
            f"`model.sequence_length` of {encoding.shape[0] - 1}."
        )
    return _sequences(tokens, encoding)


def _looks_like_records(name: str, start: str) -> Iterator[str]:
    file = File(name, io.BytesIO(start.encode(errors="replace")))
    if first_object(file, "utf-8") or name.lower().endswith(JSON_ENDINGS):
        yield (
            f"{name} holds JSON records, and is read as plain text with all its braces and keys. "
            "To fine-tune a model on chats or pairs, write `model: {pretrained: NAME, lora: {}}`."
        )


def _sequences(tokens: Array, encoding: Tokens) -> Dataset:
    [window] = encoding.shape
    return Dataset(tokens[: len(tokens) // window * window].reshape(-1, window), encoding)


def _shifted(window: int, stretches: Array, random: Random) -> Array:
    starts = random.integers(window, size=(len(stretches), 1))
    return np.take_along_axis(stretches, starts + np.arange(window), axis=1)


def _lines_of(
    tokens: Array, file_starts: dict[int, str], encoding: Tokens, span: int, index: int
) -> str:
    """Returns the file and the lines that an example is cut from."""
    start = index * encoding.shape[0]
    file_start = max(place for place in file_starts if place <= start)
    end = min([start + span, *(place for place in file_starts if place > start)])
    kinds = range(encoding.size)
    newlines = np.array([encoding.detokenise([token]).count("\n") for token in kinds], np.uint8)
    first, last = (1 + newlines[tokens[file_start:n]].sum() for n in (start, end - 1))
    lines = f"line {first}" if first == last else f"lines {first} to {last}"
    return f"{file_starts[file_start]}, {lines}"


def _tokens(
    texts: list[tuple[str, str]], encoding: Tokens, name: str
) -> tuple[Array, dict[int, str]]:
    """Returns the tokens of all the texts, and each file's name by the place of its first token."""
    if not texts:
        raise InputError(f"{name} is empty.")
    parts, starts = [encoding.tokenise(text) for _, text in texts], dict[str, int]()
    for (file, _), start in zip(texts, accumulate(map(len, parts), initial=0), strict=False):
        starts.setdefault(file, start)
    return np.concatenate(parts), {start: file for file, start in starts.items()}


def _vocabulary(texts: list[str], name: str, config: Data) -> str | None:
    if config.tokens == "bytes":
        return None
    found = set(config.vocabulary) if config.vocabulary else set().union(*texts)
    if len(found) > MAX_VOCABULARY:
        raise InputError(
            f"{name} has {len(found):,} different characters, above the limit of "
            f"{MAX_VOCABULARY:,}. Set `data.tokens` to `bytes`."
        )
    return "".join(sorted(found | {UNKNOWN}))


def _texts(listing: Listing, config: Data) -> Iterator[tuple[str, str]]:
    """Yields the text in pieces, each with the name of its file."""
    for file in files_in(listing, TEXT_ENDINGS):
        yield from ((file.name, piece) for piece in text_pieces(file, config))


def text_pieces(file: File, config: Data) -> Iterator[str]:
    if format_of(file.stream, file.name) != "text":
        raise InputError(f"{file.name} is not plain text. Save it as a UTF-8 `.txt` file.")
    try:
        yield from pieces(file.stream, config.encoding)
    except UnicodeError:
        raise InputError(
            f"{file.name} is not {config.encoding} text. Save it as UTF-8, or set `data.encoding`."
        ) from None


def files_in(listing: Listing, *endings: tuple[str, ...]) -> Iterator[File]:
    """Yields a single file whatever its name, or some of a folder's or a zip's.

    Those are the files with the first of these sets of endings that any has.
    """
    total = 0
    for file in _files(listing, endings):
        if (total := total + file.size) > MAX_TEXT_BYTES:
            limit = f"{MAX_TEXT_BYTES // 2**30} GiB"
            raise InputError(f"{listing.name} is above the limit of {limit} of text. Use a part.")
        yield file


def _files(listing: Listing, endings: Sequence[tuple[str, ...]]) -> Iterator[File]:
    if listing.names[1:]:
        listing = listing.only(_named_so(listing.names, endings, listing.name))
    for number in range(len(listing.names)):
        with listing.open(number) as file:
            if format_of(file.stream, file.name) == "zip":
                archive = Archive(file)
                names = _named_so(archive.names, endings, file.name)
                yield from (_unpacked(archive.open(name)) for name in names)
            else:
                yield _unpacked(file)


def _unpacked(file: File) -> File:
    return gunzip(file) if format_of(file.stream, file.name) == "gzip" else file


def _named_so(names: list[str], endings: Sequence[tuple[str, ...]], source: str) -> list[str]:
    found = ([name for name in names if name.lower().endswith(own)] for own in endings)
    if not (texts := next(filter(None, found), None)):
        raise InputError(f"{source} has no file that ends in {', '.join(chain(*endings))}.")
    if len(texts) < len(names):
        print(f"Left out {len(names) - len(texts):,} files that are not named as text.")
    return texts


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", errors="surrogatepass"), "<u4")
