"""What every command shares: parsing, --help, signals and exit statuses."""

import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tf_a3c.config import command_line
from tf_a3c.config.options import Option
from tf_a3c.errors import RunError, Terminated, UsageError


def run(
    job: Callable[[dict[str, Any]], int | None],
    usage: str,
    options: Mapping[str, Option],
    arguments: Sequence[str] | None,
    positional: str | None = None,
) -> int:
    """Calls `job` with the flags that were given. Other arguments go under the name `positional`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # Help and reports have Greek letters.
    if {"-h", "-help", "--help", "--helpfull", "--helpshort"} & set(arguments):
        print(command_line.help_text(usage, options))
        return 0
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: _raise_terminated}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        given, others = command_line.parse(arguments, options)
        if others and not positional:
            raise UsageError(f"unexpected argument {others[0][:60]!r}. Write flags as --name=value.")
        return job({**given, positional: others} if positional else given) or 0
    except (UsageError, RunError) as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        return 143 if isinstance(interrupt, Terminated) else 130
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _raise_terminated(number: int, frame: Any) -> None:
    raise Terminated
