"""An option is a dataclass field that carries its own parser and help, so each is written once."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

from tf_a3c.config.values import Parser
from tf_a3c.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Option:
    default: Any
    parse: Parser
    help: str
    needs: str | None  # A key of defaults.CONDITIONS: the option means nothing without it.


def option(default: Any, parse: Parser, help: str, needs: str | None = None) -> Any:
    metadata = {"option": Option(default, parse, help, needs)}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def options_of(settings_class: Any) -> dict[str, Option]:
    return {field.name: field.metadata["option"] for field in dataclasses.fields(settings_class)}


def unknown_flag(name: str, options: Mapping[str, Option]) -> UsageError:
    close = difflib.get_close_matches(name.lower().replace("-", "_"), options, n=1)
    remedy = f"Did you mean --{close[0]}?" if close else "See --help."
    return UsageError(f"unknown flag --{name[:60]}. {remedy}")


def parse_value(name: str, value: Any, options: Mapping[str, Option]) -> Any:
    if name not in options:
        raise unknown_flag(name, options)
    try:
        return options[name].parse(value)
    except ValueError as error:
        raise UsageError(f"--{name}={' '.join(str(value).split())[:60]}: {error}.") from None
