"""absl flags generated from a table of options. They live in a private FlagValues, never in absl's own."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from tf_a3c.config import flag_files, values
from tf_a3c.config.options import Option, parse_value, unknown_flag
from tf_a3c.errors import UsageError


def parse(arguments: Sequence[str], options: Mapping[str, Option]) -> tuple[dict[str, Any], list[str]]:
    """The settings that were given, and the positional arguments. Flags beat flag files in any order."""
    includes, rest = _take_includes(arguments)
    flag_values = flags.FlagValues()
    for name, option in options.items():
        define: Any = flags.DEFINE_bool if option.parse is values.switch else flags.DEFINE_string
        define(name, None, option.help, flag_values=flag_values, module_name="tf_a3c")
    try:
        positional = flag_values(["tf_a3c", *rest])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown_flag(error.flagname, options) from None
    except flags.Error as error:
        raise UsageError(f"{' '.join(str(error).split())}. See --help.") from None
    present = {name: flag_values[name].value for name in options if flag_values[name].present}
    given = {name: parse_value(name, value, options) for name, value in present.items()}
    return {**flag_files.read(includes, options), **given}, positional


def parse_keywords(keywords: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    """The same for Python keywords, where None means "not given"."""
    present = {name: value for name, value in keywords.items() if value is not None}
    includes = [(flag, str(present.pop(flag))) for flag in ("preset", "flagfile") if flag in present]
    given = {name: parse_value(name, value, options) for name, value in present.items()}
    return {**flag_files.read(includes, options), **given}


def help_text(usage: str, options: Mapping[str, Option]) -> str:
    lines = [usage.strip(), ""]
    for name, option in options.items():
        flag = f"--[no]{name}" if option.parse is values.switch else f"--{name}"
        default = "" if option.default in (None, (), {}) else f" [{values.as_text(option.default)}]"
        lines.append(
            textwrap.fill(option.help + default, 110, initial_indent=f"  {flag:<30}", subsequent_indent=" " * 32)
        )
    return "\n".join(lines)


def _take_includes(arguments: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """absl would expand --flagfile itself, but without line numbers, encodings or limits."""
    includes, rest = [], []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.lstrip("-").partition("=")
        if argument.startswith("-") and name in flag_files.INCLUDES:
            includes.append((name, value if equals else next(remaining, "")))
        else:
            rest.append(argument)
    return includes, rest
