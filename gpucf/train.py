"""`python -m gpucf.train` is `gpucf train`."""

import sys

from gpucf.cli.app import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
