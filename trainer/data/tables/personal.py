"""Finds the columns that identify someone or hold free text, by their content and their names."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Literal, NamedTuple

from gradrail._spec.columns import FakeKind

from .columns import MAX_CHOICES
from .reading import Reading

Kind = FakeKind | Literal["id"]
_TEXTS_LOOKED_AT = 1000
# A column is personal if this share of its different values is.
_SHARE = 0.3
# A column of texts is no category if those that may be copied out fill less than this share of it.
MIN_COMMON_SHARE = 0.1
_MIN_NUMBERED_ROWS = 50
_WORDS: dict[Kind, str] = {
    "id": "identifiers",
    "name": "people's names",
    "first_name": "first names",
    "last_name": "last names",
    "email": "e-mail addresses",
    "phone": "phone numbers",
    "address": "street addresses",
    "city": "places that nearly all differ",
    "username": "user names",
    "company": "companies that nearly all differ",
    "url": "web addresses",
    "ip": "IP addresses",
    "text": "free text",
}
_PEOPLE = (
    "customer|cust|client|user|patient|employee|emp|member|person|student|account|acct|contact"
    "|owner|buyer|driver|guest|passenger|subscriber|kunde"
)
# Each is searched for in a column's name, written as lower-case words between spaces.
_NAMES: dict[Kind, str] = {
    "email": r" e? ?mail( address)? $",
    "ip": r" ip( address| addr)? $",
    "phone": r"(phone|telefon| tel| mobile| cell| fax)( number| no| nr| \d)? $",
    "username": r" (user ?name|login|nick ?name|screen ?name) $",
    "first_name": r" ((first|given|middle|fore) ?name|vorname|prénom) $",
    "last_name": r" ((last|family|maiden|sur) ?name|nachname) $",
    "name": rf"^ ((full|{_PEOPLE}) ?)?(name|nom|nombre) $",
    "address": r"(address|adresse| addr| street| stra(ss|ß)e)( line)?( \d)? $",
    "id": rf" (ssn|iban|passport|uuid|guid|(credit |debit )card)( number| no| id)? $"
    rf"|({_PEOPLE}|card|social security|licen[cs]e|tax|national) ?(id|number|num|no|nr|key) $",
}
_ID_NAME = re.compile(r" (id|uid|key|no|nr|ref|reference|serial|(?<!^ )number|index) $|^ id ")
_CODE_NAME = re.compile(r"(zip|post ?code|postal|plz| code| sku| id) ?(code )?$")
_PLACE_NAME = re.compile(r"city|town|stadt|county|countr|state|region|place|location|colou?r|brand")
_TIME_NAME = re.compile(r"time|date|epoch| (ts|at|year|day|week|month) $")
_CONTENT: dict[Kind, re.Pattern[str]] = {
    "email": re.compile(r"(.* )?\S{1,64}@[\w-]+\.[\w.-]+\W?"),
    "ip": re.compile(r"(\d{1,3}\.){3}\d{1,3}|([\da-f]{0,4}:){3,7}[\da-f]{1,4}", re.I),
    "url": re.compile(r"(https?://|www\.)\S+", re.I),
    "id": re.compile(r"\d{3}-\d\d-\d{4}|[A-Z]{2}\d\d( ?[A-Z\d]){11,30}|(\d{4}[ -]){3}\d{4}"),
    "phone": re.compile(
        r"(?=(\D*\d){8})(\+[\d ()./-]+|[\d ./-]*\(\d+\)[\d ./-]+|0\d+[ /-][\d ./-]+"
        r"|(\d+[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4})( ?(x|ext\.?) ?\d+)?"
    ),
    "address": re.compile(
        r"\d+\w?,? .*\b(st|street|ave|avenue|rd|road|lane|ln|drive|dr|way|blvd|court|apt|suite|rue)"
        r"\b.*|.*(stra(ss|ß)e|str\.|weg|platz|gasse|straat|laan) \d+.*",
        re.I | re.S,
    ),
}
_PROSE = re.compile(r"[^\W\d]{2} [^\W\d]|[^\x00-\u2e7f]")
_NAME_LOCALES = ("en_US", "en_GB", "de_DE", "fr_FR", "es_ES", "it_IT", "pt_BR", "nl_NL", "en_IN")


class Personal(NamedTuple):
    kind: Kind
    why: str


def kind_by_name(name: str) -> Kind | None:
    return next((kind for kind, it in _NAMES.items() if re.search(it, _words_of(name))), None)


@lru_cache(4096)
def kind_of_cell(text: str) -> Kind:
    """Returns what one cell looks like, for a private table, where no other may decide that."""
    text = text[:300]
    if kind := next((kind for kind, it in _CONTENT.items() if it.fullmatch(text)), None):
        return kind
    first, *others = text.casefold().split() or [""]
    if 1 <= len(others) <= 2 and first in _known_names()[0]:
        return "name"
    return "text" if _PROSE.search(text) else "id"


def is_named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(_words_of(name)))


def is_named_like_a_code(name: str) -> bool:
    """True for a postcode and the like, whose numbers have no values between them."""
    return bool(_CODE_NAME.search(_words_of(name)))


def detect(reading: Reading, min_rows: int) -> Personal | None:
    """A value that fewer than `min_rows` rows have may not be copied out."""
    name, texts = reading.cells.name, reading.texts
    filled = sum(reading.counts[text] for text in texts)
    if len(texts) < 3 or reading.holds_times:
        return None
    some = [text[:300] for text in texts[:: len(texts) // _TEXTS_LOOKED_AT + 1]]
    named, differ = kind_by_name(name), 2 * len(texts) > filled
    is_many = differ or len(texts) > MAX_CHOICES

    def share(test: Callable[[str], object]) -> float:
        return sum(bool(test(text)) for text in some) / len(some)

    if reading.holds_numbers:
        if not (digits := reading.digits):
            return None
        is_named = named == "id" or (named == "phone" and min(map(len, digits)) > 5)
        if (is_named and is_many) or (differ and is_named_like_an_id(name)):
            return _by("its name", "phone" if named == "phone" else "id")
        return _by("their numbering", "id") if _are_numbered(name, digits, filled) else None
    shares = {kind: share(pattern.fullmatch) for kind, pattern in _CONTENT.items()}
    if sum(shares.values()) >= _SHARE:
        kind = max(shares, key=shares.__getitem__)
        is_shared = kind == "url" and not differ  # such as a few referrers
        if not is_shared:
            return _by("their form", named if named in ("id", "phone") else kind)
    if not _PLACE_NAME.search(_words_of(name)) and (found := _kind_of_names(some, named)):
        return _by("the names in them", found)
    if named and is_many:
        return _by("its name", named)
    common = sum(count for text in texts if (count := reading.counts[text]) >= min_rows)
    if common >= MIN_COMMON_SHARE * filled and not (differ and is_named_like_an_id(name)):
        return None
    words = _words_of(name)
    if re.search(r"city|town|stadt", words) or re.search(r"company|employer|firm", words):
        return _by("its name", "city" if _PLACE_NAME.search(words) else "company")
    return _by("how few repeat", "text" if share(_PROSE.search) > 0.5 else "id")


def _by(evidence: str, kind: Kind) -> Personal:
    return Personal(kind, f"{_WORDS[kind]}, by {evidence}")


def _words_of(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name).lower()
    return " ".join(["", *re.findall(r"[^_\W]+", spaced), ""])


def _are_numbered(name: str, texts: Sequence[str], filled: int) -> bool:
    """True if no integer repeats, and they count the rows or are all long and as long."""
    if len(texts) < max(filled, _MIN_NUMBERED_ROWS) or _TIME_NAME.search(_words_of(name)):
        return False
    if max(map(len, texts)) >= 100:
        return False
    numbers, lengths = [*map(int, texts)], set(map(len, texts))
    is_clock = lengths <= {10, 13, 16, 19} and all(text[0] == "1" for text in texts)
    is_long = len(lengths) == 1 and min(lengths) >= 9 and not is_clock
    return is_long or max(numbers) - min(numbers) < 2 * len(numbers)


def _kind_of_names(texts: Sequence[str], named: Kind | None) -> Kind | None:
    """Looks the words up among Faker's names. With no hint in the column's name, it takes more."""
    split = [re.findall(r"[^\W\d_]{2,}", text.casefold()) for text in texts]
    is_hinted = named in ("name", "first_name", "last_name")
    first, last = _known_names()
    full = [it for it in split if 2 <= len(it) <= 5 and first & {*it[:3]}]
    if not is_hinted and len(texts) < 8:  # a few words may be names by chance, but not whole names
        whole = [it for it in full if last & {*it[1:]} and (first & {it[0]} or it[2:])]
        return "name" if 3 * len(whole) >= 2 * len(texts) else None
    single = [it[0] for it in split if len(it) == 1]
    counts: dict[Kind, float] = {
        "name": len(full) if is_hinted else sum(bool(last & {*it}) + 1 for it in full) / 2,
        "first_name": sum(word in first for word in single),
        "last_name": sum(word in last for word in single),
    }
    kind = max(counts, key=counts.__getitem__)
    if counts[kind] < len(texts) * (_SHARE if is_hinted else 0.5 if kind == "name" else 0.7):
        return None
    return named if named in ("first_name", "last_name") else kind


@cache
def _known_names() -> tuple[frozenset[str], frozenset[str]]:
    providers = [import_module(f"faker.providers.person.{it}").Provider for it in _NAME_LOCALES]
    first, last = (
        frozenset(name.casefold() for provider in providers for name in getattr(provider, field))
        for field in ("first_names", "last_names")
    )
    return first, last
