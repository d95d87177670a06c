"""Makes a data set of a user's chats, pairs or text, in a pretrained model's tokens."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradrail._formats import JSON_ENDINGS, TABLE_ENDINGS, TEXT_ENDINGS
from gradrail._spec.data import Data
from gradrail._spec.language_model import Pretrained

from ...errors import InputError
from ..archives import File
from ..dataset import MIN_EXAMPLES, Dataset
from ..locations import Listing
from ..pretrained import PretrainedFiles
from ..text import files_in, text_pieces
from .fields import Form, RecordReader
from .files import Row, holds_records, read_rows, text_of
from .formatting import Example, Formatter
from .packing import SequenceEncoding, Sequences

_NAMED_LINES = 3
# If more of the examples than this share are cut short, an alert says so.
_MANY_CUT = 0.05
_NOTHING = Example(np.zeros(0, np.int32), np.zeros(0, bool))


class _Entry(NamedTuple):
    place: str
    form: Form
    example: Example
    is_stretch: bool = False
    """True if it is cut from a running text."""
    has_special_token: bool = False


class ExampleLoader:
    def __init__(self, model: Pretrained, files: PretrainedFiles, *, is_private: bool) -> None:
        self._model, self._files, self._is_private = model, files, is_private
        self._formatter = Formatter(files, model.chat_template)

    def load(self, listing: Listing, config: Data, *, is_for_training: bool = True) -> Dataset:
        entries = [*self._entries(listing, config)]
        if len(entries) < (least := MIN_EXAMPLES if is_for_training else 1):
            raise InputError(
                f"{listing.name} has {len(entries)} examples, and needs at least {least}. Plain "
                "text gives one for each `model.sequence_length` tokens."
            )
        length, source = self._model.sequence_length, self._model.pretrained
        cut = [entry.example.cut_to(length + 1) for entry in entries]
        [(form, _)] = Counter(entry.form for entry in entries).most_common(1)
        encoding = SequenceEncoding(
            shape=[length],
            form=form,
            base=str(self._files.commit if isinstance(source, str) else source.dataset),
            is_private=self._is_private,
        )
        places = [entry.place for entry in entries]
        data = Dataset(
            Sequences(cut, length, is_packed=self._model.packing),
            encoding,
            holdout=config.holdout,
            holds_out_the_end=all(entry.is_stretch for entry in entries),
            locate=places.__getitem__,
            excluded=config.exclude,
            pretrained=self._files,
            formatter=self._formatter,
        )
        if self._is_private and is_for_training:
            return data
        return replace(data, warnings=self._report(listing.name, entries, data, is_for_training))

    def _entries(self, listing: Listing, config: Data) -> Iterator[_Entry]:
        reader, excluded = RecordReader(config), set(config.exclude)
        problems, index = dict[int, str](), -1
        special = self._formatter.tokenizer.special
        for index, row in enumerate(self._rows(listing, config, reader)):
            if isinstance(row, _Entry):
                yield row
                continue
            try:
                record = reader.read(row.value)
                texts = "".join(message["content"] for message in record.messages)
                has_special = any(token in texts for token in special)
                yield _Entry(
                    row.place, record.form, self._formatter.example(record), False, has_special
                )
            except ValueError as error:
                yield _Entry(row.place, "text", _NOTHING)
                if index not in excluded:
                    problems[index] = f"{row.place} {error}."
        if problems:
            raise InputError(_describe(problems, index + 1))

    def _rows(self, listing: Listing, config: Data, reader: RecordReader) -> Iterator[Row | _Entry]:
        endings = JSON_ENDINGS + TABLE_ENDINGS, TEXT_ENDINGS
        for file in files_in(listing, *endings):
            if holds_records(file, config.encoding):
                yield from read_rows(file, config, reader.is_header, is_private=self._is_private)
            elif self._is_private:  # where a stretch begins would depend on the text before it
                with text_of(file, config.encoding) as text:
                    lines = ((n, it.strip()) for n, it in enumerate(text, start=1) if it.strip())
                    yield from (Row(f"{file.name}, line {n}", {"text": it}) for n, it in lines)
            else:
                yield from self._stretches(file, config)

    def _stretches(self, file: File, config: Data) -> Iterator[_Entry]:
        """Cuts a running text into sequences. Each begins with the token that ended the last."""
        tokenizer, first = self._formatter.tokenizer, np.array(self._formatter.beginning, np.int32)
        parts = [np.array(tokenizer.encode(it), np.int32) for it in text_pieces(file, config)]
        tokens, line = np.concatenate([first[:0], *parts]), 1
        size = self._model.sequence_length - len(first)
        for start in range(0, len(tokens) - 1, size):
            own = np.concatenate([first, tokens[start : start + size + 1]])
            last = line + tokenizer.decode(tokens[start : start + size].tolist()).count("\n")
            lines = f"line {line}" if line == last else f"lines {line} to {last}"
            example = Example(own, np.arange(len(own)) > len(first))
            yield _Entry(f"{file.name}, {lines}", "text", example, is_stretch=True)
            line = last

    def _report(
        self, name: str, entries: list[_Entry], data: Dataset, is_for_training: bool
    ) -> list[str]:
        """Logs what was read and what was cut short, and returns any warnings."""
        sequences = data.examples
        assert isinstance(sequences, Sequences)
        length, kept = self._model.sequence_length, data.training.tolist() + data.held_out.tolist()
        whole = {n: len(entries[n].example.cut_to(2**62).tokens) - 1 for n in sorted(kept)}
        long = [n for n, size in whole.items() if size > length]
        lost = [n for n in long if not sequences.sizes[n]]
        if not sequences.sizes[data.training].any():
            raise InputError(
                f"No example of {name} has a token to learn within its first {length}. Raise "
                f"`model.sequence_length`: the longest needs {max(whole.values(), default=0):,}."
            )
        if is_for_training:
            scored = sum(int(sequences.examples[n].is_scored[1:].sum()) for n in data.training)
            print(
                f"Training on {len(data.training):,} examples, with {len(data.held_out):,} more "
                f"held out. Of their {sequences.sizes[data.training].sum():,} tokens, {scored:,} "
                f"are scored. They fill {len(sequences.groups(data.training)):,} sequences of "
                f"{length}."
            )
            self._report_template(entries)
        cuts = (
            f"{len(long):,} of the {len(kept):,} examples of {name} were cut short at {length} "
            f"tokens, and {len(lost):,} of those were left out as nothing to learn remained."
        )
        if not long:
            cuts = f"No example of {name} was cut short."
        else:
            cuts += (
                f" They are: {data.names_of(long)}. A `model.sequence_length` of "
                f"{max(whole.values()):,} would hold them all."
            )
        print(cuts)
        warnings = [cuts] * (len(long) > _MANY_CUT * len(kept))
        if odd := [n for n in whole if entries[n].has_special_token and entries[n].form != "text"]:
            warnings.append(
                f"{len(odd):,} examples have one of the model's special tokens in their text: "
                f"{data.names_of(odd)}. It reads those as the edges of a message, so remove them."
            )
        return warnings

    def _report_template(self, entries: list[_Entry]) -> None:
        formatter = self._formatter
        is_used = any(formatter.uses_template(form) for form in {it.form for it in entries})
        if is_used and not (formatter.own_template or self._model.chat_template):
            print(
                f"{self._files.title} has no chat template, so turns are written after `User:` "
                "and `Assistant:`. `model.chat_template` gives another."
            )


def _describe(problems: dict[int, str], count: int) -> str:
    """Names the first bad lines. Their texts are left out, since they may be private."""
    indices = [*problems][:_NAMED_LINES]
    if len(problems) == count > 1:
        return f"{problems[indices[0]]} None of the {count:,} records can be used."
    more = len(problems) - len(indices)
    return (
        f"{' '.join(problems[n] for n in indices)}{f' And {more:,} more.' * bool(more)} Mend the "
        f"file, or set `data.exclude` to {[*problems][:50]}."
    )
