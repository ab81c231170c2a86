"""`python -m data_prep` is `tfrcnn prepare`."""

import sys

from tfrcnn.cli.prepare import main

if __name__ == "__main__":
    sys.exit(main())
