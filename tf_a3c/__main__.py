"""The `tf-a3c` script."""

import importlib
import sys

_COMMANDS = {"train": "main", "play": "play", "export": "export", "plot": "plot", "check": "check", "sweep": "sweep"}


def main() -> int:
    name = sys.argv[1] if sys.argv[1:] else ""
    usage = f"tf-a3c {'|'.join(_COMMANDS)} [flags]; each command has --help"
    if name in ("-h", "--help"):
        print(f"usage: {usage}")
        return 0
    if name not in _COMMANDS:
        print(f"error: no command {name!r}. Use {usage}.", file=sys.stderr)
        return 2
    return importlib.import_module(f"tf_a3c.{_COMMANDS[name]}").main(sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
