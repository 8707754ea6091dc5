"""The `corvid` command. Run as a script, this is a worker or the sandbox of a job."""

import os
import signal
import sys

# A child ignores the environment and the site, since the sandbox has neither.
WORKER = (sys.executable, ["-I", "-S", os.path.abspath(__file__)])


def main() -> int:
    from corvid import _native

    # Python's own handler would act only once the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(sys.argv, WORKER)


def _serve() -> int:
    # Ctrl-C reaches the whole process group, and it is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The native module is loaded by itself, which keeps a child small and quick to start.
    sys.path.append(os.path.dirname(__file__))
    return int(__import__("_native").main(sys.argv, WORKER))


if __name__ == "__main__":
    sys.exit(_serve())
