"""`python -m mmsgg`."""

import sys

from mmsgg.cli import main

sys.exit(main())
