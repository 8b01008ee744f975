"""Parsers for one setting's value. Each takes a flag's text or a Python value, and raises ValueError."""

import json
import math
import numbers
import os
import re
from collections.abc import Callable
from typing import Any

Parser = Callable[[Any], Any]


def _number(value: Any) -> float:
    if isinstance(value, str):
        if re.fullmatch(r"[-+]?\d*(,\d+)+(e[-+]?\d+)?", value.strip(), re.IGNORECASE):
            raise ValueError("a number takes no comma; write 0.95 or 1_000_000")
        try:
            value = float(value)
        except ValueError:
            raise ValueError("expected a number") from None
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) < 1e300):
        raise ValueError("expected a finite number")
    return float(value)


def real(low: float = -1e30, high: float = 1e30, *, above: bool = False, below: bool = False) -> Parser:
    """A number from `low` to `high`; `above` and `below` leave out the ends."""

    def parse(value: Any) -> float:
        number = _number(value)
        if number < low or (above and number == low):
            raise ValueError(f"must be {'above' if above else 'at least'} {low:g}")
        if number > high or (below and number == high):
            raise ValueError(f"must be {'below' if below else 'at most'} {high:g}")
        return number

    return parse


def count(low: int = 1, high: int = 10**15) -> Parser:
    """A whole number, which may be written 1e6 or 1_000_000."""

    def parse(value: Any) -> int:
        number = _number(value)
        if number != math.floor(number):
            raise ValueError("expected a whole number")
        if not low <= number <= high:
            raise ValueError(f"must be at least {low:,}" if number < low else f"the limit is {high:,}")
        return int(number)

    return parse


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "t", "1", "yes", "false", "f", "0", "no"):
        raise ValueError("expected true or false")
    return word in ("true", "t", "1", "yes")


def choice(*words: str) -> Parser:
    def parse(value: Any) -> str:
        if value not in words:
            raise ValueError(f"choose from {', '.join(words)}")
        return str(value)

    return parse


def text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not value.strip() or re.search(r"[\x00-\x1f]", value):
        raise ValueError("expected one line of text")
    return value.strip()


def text_or_function(value: Any) -> Any:
    return value if callable(value) else text(value)


def listed(parse_item: Parser, longest: int) -> Parser:
    """A comma-separated list, as a tuple."""

    def parse(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",")] if value.strip() else []
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > longest:
            raise ValueError(f"the limit is {longest} items")
        return tuple(parse_item(item) for item in items)

    return parse


def json_object(value: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
        json.dumps(parsed)  # It has to survive config.flags.
    except (ValueError, TypeError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("""expected a JSON object, such as '{"g": 9.81}'""")
    return parsed


def as_text(value: Any) -> str:
    """The inverse of the parsers. A function that cannot be imported again is named in angle brackets."""
    if isinstance(value, bool | dict):
        return json.dumps(value)
    if isinstance(value, tuple):
        return ",".join(as_text(item) for item in value)
    if callable(value):
        module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "<function>")
        return f"<{name.split('.')[-1].strip('<>')}>" if module == "__main__" or "<" in name else f"{module}:{name}"
    return str(value)
