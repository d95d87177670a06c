"""Made-up values in place of identifiers and personal data. None equals a real one."""

import base64
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from gradrail._spec.columns import FakeKind

from ...errors import InputError
from ..encoding import Array, Random

# Together they have names enough to do without all of those that a large table has.
_ENGLISH = ("en_US", "en_GB", "en_IE", "en_NZ")
# Faker takes about 0.1 ms for a value, so rows are put together from this many of each part.
_POOL_SIZE = 2000
# A pattern that fewer values have would give them away.
_MIN_PATTERN_VALUES = 8
_MAX_PATTERN_LENGTH, _MAX_COUNTED = 100, 2**31
_SERIAL = re.compile(r"(.*?)(\d{1,18})(\D*)", re.A)
_GOLDEN = (1 + 5**0.5) / 2
_DIGITS = "0123456789"
_UNIQUE_KINDS = ("id", "email", "username", "url")


class Serial(BaseModel):
    """Ids that count up. New ones go on from after the data's last."""

    prefix: str = ""
    first: int = 1
    width: int = 0
    suffix: str = ""


class Fake(BaseModel):
    kind: FakeKind | Literal["id"]
    locale: str | None = None
    serial: Serial | None = None
    pattern: list[str] = []
    """For each place in an id or a phone number, the characters that the data has there."""
    missing_share: float = 0.0
    shunned: str = ""
    """A Bloom filter of the real values, in base 64.

    It also holds half of all other texts, so it cannot show that a value is in the data.
    """

    @classmethod
    def like(
        cls, kind: FakeKind | Literal["id"], texts: Sequence[str], missing_share: float, locale: Any
    ) -> "Fake":
        """`texts` are the column's distinct values."""
        fake = cls(kind=kind, locale=locale, missing_share=round(missing_share, 2))
        bits = np.zeros(8 * math.ceil(max(len(texts), 1) / math.log(2) / 8), bool)
        bits[_hashes(texts) % len(bits)] = True
        fake.shunned = base64.b64encode(np.packbits(bits).tobytes()).decode()
        fake.serial = _serial_of(texts) if kind == "id" else None
        fake.pattern = _pattern_of(texts) if kind in ("id", "phone") and not fake.serial else []
        return fake

    @property
    def is_unique(self) -> bool:
        return self.kind in _UNIQUE_KINDS or bool(self.pattern)

    @property
    def is_number(self) -> bool:
        if serial := self.serial:
            return not (serial.prefix or serial.suffix) and len(str(serial.first)) >= serial.width
        return "".join(self.pattern).isdigit()


class FakeMaker:
    """Makes one column's values, a chunk at a time."""

    def __init__(self, fake: Fake, random: Random) -> None:
        self._fake, self._random, self._made = fake, random, 0
        self._pattern, self._shift = list(fake.pattern), int(random.integers(_MAX_COUNTED))

    def make(self, count: int) -> Array:
        found: list[str] = []
        while (lacking := count - len(found)) > 0:
            if self._fake.serial:
                found = self._candidates(count)
                break
            allowed = self._allowed(texts := self._candidates(2 * lacking + 40))
            # The data may have nearly every first name that Faker knows, say.
            if 10 * len(allowed) < len(texts) and not self._pattern:
                allowed += self._allowed([*map("-".join, zip(texts, texts[::-1], strict=True))])
            found += allowed
        made = np.array(found[:count], object)
        return np.where(self._random.random(count) < self._fake.missing_share, "", made)

    def _allowed(self, texts: list[str]) -> list[str]:
        is_shunned = self._shunned[_hashes(texts) % len(self._shunned)]
        return list(np.array(texts, object)[~is_shunned])

    @cached_property
    def _shunned(self) -> Array:
        packed = np.frombuffer(base64.b64decode(self._fake.shunned) or b"\0", np.uint8)
        return np.unpackbits(packed).astype(bool)

    def _candidates(self, count: int) -> list[str]:
        if self._pattern:
            return self._in_pattern(count)
        numbers = range(self._made, self._made + count)
        self._made += count

        def part(method: str) -> Array:
            return np.asarray(self._random.choice(_pool(method, self._fake.locale), count))

        def digits(low: int, high: int) -> Array:
            return self._random.integers(low, high, count).astype(str).astype(object)

        counted = np.array([str(number + 1) for number in numbers], object)
        match self._fake.kind:
            case "id":
                it = self._fake.serial or Serial()
                return [f"{it.prefix}{it.first + n:0{it.width}}{it.suffix}" for n in numbers]
            case "name":
                made = part("first_name") + " " + part("last_name")
            case "email":
                made = part("user_name") + counted + "@" + part("safe_domain_name")
            case "username":
                made = part("user_name") + counted
            case "url":
                made = "https://" + part("safe_domain_name") + "/" + part("slug") + "-" + counted
            case "address" | "phone":
                is_phone = self._fake.kind == "phone"
                frames = part("phone_number" if is_phone else "street_address")
                fills = digits(100, 1000) if is_phone else digits(1, 1000)
                return [text.replace("\0", n) for text, n in zip(frames, fills, strict=True)]
            case kind:
                made = part({"ip": "ipv4_private", "text": "sentence"}.get(kind, kind))
        return list(made)

    def _in_pattern(self, count: int) -> list[str]:
        """Goes through all texts of the pattern in a scrambled order, and then adds a digit."""
        sizes, places = [len(characters) for characters in self._pattern], self._counted_places()
        total = math.prod(sizes[place] for place in places)
        if self._made >= total:
            self._pattern, self._made = [*self._pattern, _DIGITS], 0
            return self._in_pattern(count)
        count = min(count, total - self._made)
        stride = next(n for n in range(int(total / _GOLDEN), total + 2) if math.gcd(n, total) == 1)
        numbers = ((self._made + self._random.permutation(count)) * stride + self._shift) % total
        self._made += count
        picks = self._random.integers(sizes, size=(count, len(sizes)))
        for place in places:
            numbers, picks[:, place] = np.divmod(numbers, sizes[place])
        letters = [np.array([*it])[pick] for it, pick in zip(self._pattern, picks.T, strict=True)]
        return list(np.stack(letters, axis=1).view(f"U{len(sizes)}").ravel().tolist())

    def _counted_places(self) -> list[int]:
        """The last places make the texts differ. Those before them are random."""
        places, total = [], 1
        for place in reversed(range(len(self._pattern))):
            if (total := total * len(self._pattern[place])) > _MAX_COUNTED:
                break
            places.append(place)
        return places


def check_locale(locale: str | None) -> None:
    from faker.config import AVAILABLE_LOCALES  # Faker is slow to import, and few jobs need it

    if locale and locale not in AVAILABLE_LOCALES:
        alike = [known for known in AVAILABLE_LOCALES if known[:2] == locale[:2]] or _ENGLISH
        raise InputError(f"data.locale: Faker has no `{locale}`. Use one such as `{alike[0]}`.")


@cache
def _pool(method: str, locale: str | None) -> Array:
    """Returns values of one of Faker's methods. A NUL stands where a number is to be put."""
    from faker import Faker

    locales = [locale] if locale else _ENGLISH if method.endswith("st_name") else _ENGLISH[:1]
    texts = set[str]()
    for name in locales:
        (faker := Faker(name, use_weighting=False)).seed_instance(0)
        make: Callable[[], str] = getattr(faker, method)
        texts.update(make() for _ in range(_POOL_SIZE))
    number = {"user_name": r"\d+$", "street_address": r"\d+", "phone_number": r"\d{3}$"}
    if method in number:
        blank = "" if method == "user_name" else "\0"
        texts = {re.sub(number[method], blank, text, count=1) for text in texts}
    return np.array(sorted(text.replace("\n", ", ") for text in texts), object)


def _hashes(texts: Iterable[str]) -> Array:
    checksums = np.array([zlib.crc32(text.casefold().encode()) for text in texts], np.uint64)
    return (checksums * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)  # a CRC alone is linear


def _serial_of(texts: Sequence[str]) -> Serial | None:
    parts = [part for text in texts if len(text) < 100 and (part := _SERIAL.fullmatch(text))]
    if not parts or len(parts) < len(texts) or len({part.group(1, 3) for part in parts}) > 1:
        return None
    numbers = [int(part[2]) for part in parts]
    if max(numbers) - min(numbers) > 3 * len(numbers):
        return None
    width = min(len(part[2]) for part in parts)
    return Serial(prefix=parts[0][1], first=max(numbers) + 1, width=width, suffix=parts[0][3])


def _pattern_of(texts: Sequence[str]) -> list[str]:
    """Returns the pattern of the commonest shape, which is a text's length and punctuation."""
    shapes = [re.sub(r"[^\W_]", "#", text) for text in texts]
    shape, count = Counter(shapes).most_common(1)[0] if shapes else ("", 0)
    if count < _MIN_PATTERN_VALUES or len(shape) > _MAX_PATTERN_LENGTH:
        return []
    alike = [text for text, own in zip(texts, shapes, strict=True) if own == shape]
    return ["".join(sorted(set(characters))) for characters in zip(*alike, strict=True)]
