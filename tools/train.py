"""The same as `mmsgg train`, where MMDetection's users look for it."""

import sys

from mmsgg.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
