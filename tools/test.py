"""The same as `mmsgg test`, where MMDetection's users look for it."""

import sys

from mmsgg.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
