"""The command's entry point."""

import signal


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until there is anything to clean up
    from gpuplan.cli import main as commands

    commands.main()


if __name__ == "__main__":
    main()
