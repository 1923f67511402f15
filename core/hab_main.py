"""The `hab` command's entry point. It is outside the package, so that it catches Ctrl-C during `import hab`."""

import sys


def main() -> None:
    try:
        from hab import shell

        shell.main()
    except KeyboardInterrupt:
        sys.exit(130)
