"""`python -m hmlgsn_fast` is the `hmlgsn` program."""

import sys

from hmlgsn_fast.cli import main

if __name__ == "__main__":
    sys.exit(main())
