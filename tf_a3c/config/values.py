"""absl's parsers, taught how people write numbers. Each takes a flag's text or a Python value, or raises ValueError."""

import copy
import json
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from absl import flags

_PLACEHOLDER = "<Python object: "


class Parser(flags.ArgumentParser):
    def __call__(self, value: object) -> Any:
        return self.parse(value)  # type: ignore[arg-type]


class real(Parser, flags.FloatParser):
    """A number from `low` to `high`; `above` and `below` leave out the ends."""

    def __init__(self, low: float = -1e30, high: float = 1e30, *, above: bool = False, below: bool = False) -> None:
        super().__init__(low, high)
        self._low, self._high, self._above, self._below = low, high, above, below

    def convert(self, value: object) -> float:
        number = _number(value)
        if number < self._low or (self._above and number == self._low):
            raise ValueError(f"must be {'above' if self._above else 'at least'} {self._low:g}")
        if number > self._high or (self._below and number == self._high):
            raise ValueError(f"must be {'below' if self._below else 'at most'} {self._high:g}")
        return number


class count(Parser, flags.IntegerParser):
    """A whole number, which may be written 1e6 or 1_000_000."""

    def __init__(self, low: int = 1, high: int = 10**15) -> None:
        super().__init__(low, high)
        self._low, self._high = low, high

    def convert(self, value: object) -> int:
        if not (number := _number(value)).is_integer():
            raise ValueError("expected a whole number")
        if self.is_outside_bounds(int(number)):
            raise ValueError(
                f"must be at least {self._low:,}" if number < self._low else f"the limit is {self._high:,}"
            )
        return int(number)


class choice(Parser, flags.EnumParser):
    def __init__(self, *words: str) -> None:
        super().__init__(words)

    def parse(self, value: str) -> str:
        if value not in self.enum_values:
            raise ValueError(f"choose from {', '.join(self.enum_values)}")
        return value


class _Switch(Parser, flags.BooleanParser):
    def parse(self, value: object) -> bool:
        word = str(value).strip().lower()
        try:
            return super().parse({"yes": "true", "no": "false"}.get(word, word))
        except ValueError:
            raise ValueError("expected true or false") from None


class parser(Parser):
    """Makes a parser of a function."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.parse = function  # type: ignore[method-assign]


switch = _Switch()


def _number(value: object) -> float:
    if isinstance(value, str):
        if re.fullmatch(r"[-+]?\d*(,\d+)+(e[-+]?\d+)?", value.strip(), re.IGNORECASE):
            raise ValueError("a number takes no comma; write 0.95 or 1_000_000")
        try:
            value = float(value)
        except ValueError:
            raise ValueError("expected a number") from None
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or not -1e300 < value < 1e300:  # type: ignore[operator]
        raise ValueError("expected a finite number")
    return float(value)


@parser
def text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not value.strip() or re.search(r"[\x00-\x1f]", value):
        raise ValueError("expected one line of text")
    return value.strip()


@parser
def text_or_function(value: object) -> object:
    return value if callable(value) else text(value)


@parser
def environment(value: object) -> object:
    """Every worker needs its own, so an instance stands for copies of itself."""
    is_instance = hasattr(value, "step") and hasattr(value, "reset") and not isinstance(value, type)
    if not is_instance:
        return text_or_function(value)
    try:
        original = copy.deepcopy(value)
    except Exception:
        raise ValueError(
            "this instance cannot be copied for each worker. Give a function: env=lambda: MyEnv()"
        ) from None
    return lambda: copy.deepcopy(original)


def listed(parse_item: Callable[..., object], longest: int) -> Parser:
    """A comma-separated list, as a tuple."""

    def parse(value: object) -> tuple[object, ...]:
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",")] if value.strip() else []
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > longest:
            raise ValueError(f"the limit is {longest} items")
        return tuple(parse_item(item) for item in items)

    return parser(parse)


@parser
def json_object(value: object) -> dict[str, object]:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
        json.dumps(parsed)  # It has to survive config.flags.
    except (ValueError, TypeError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("""expected a JSON object, such as '{"g": 9.81}'""")
    return parsed


@parser
def keywords(value: object) -> dict[str, object]:
    """A JSON object; or from Python any arguments, of which the files keep only a placeholder."""
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return dict(value)
    return json_object(value)


@parser
def info_keys(value: object) -> tuple[str, ...]:
    keys = listed(text, longest=64)(value)
    taken = {"episode", "worker", "steps", "seconds", "length", "return"}  # The columns of episodes.csv.
    for key in keys:
        if not re.fullmatch(r"\w[\w./-]{0,99}", key):
            raise ValueError(f"{key[:40]!r} cannot name a column; use letters, digits and _ . / -")
        if key.lower() in taken:
            raise ValueError(f"there is already a column {key!r}; give that entry another name")
        taken.add(key.lower())
    return keys


def with_placeholders(arguments: Mapping[str, object]) -> dict[str, object]:
    """What JSON cannot hold is only named."""

    def stored(value: object) -> object:
        try:
            json.dumps(value)
        except (ValueError, TypeError, RecursionError):
            return f"{_PLACEHOLDER}{type(value).__name__}>"
        return value

    return {name: stored(value) for name, value in arguments.items()}


def placeholders(arguments: Mapping[str, object]) -> list[str]:
    """The names of the arguments that stand for Python objects."""
    return [name for name, value in arguments.items() if isinstance(value, str) and value.startswith(_PLACEHOLDER)]


def as_text(value: object) -> str:
    """The inverse of the parsers. A function that cannot be imported again is named in angle brackets."""
    if isinstance(value, bool | dict):
        return json.dumps(with_placeholders(value) if isinstance(value, dict) else value)
    if isinstance(value, tuple):
        return ",".join(as_text(item) for item in value)
    if callable(value):
        module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "<function>")
        return f"<{name.split('.')[-1].strip('<>')}>" if module == "__main__" or "<" in name else f"{module}:{name}"
    return str(value)
