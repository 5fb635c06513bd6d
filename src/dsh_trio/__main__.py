"""``python -m dsh_trio``."""

import sys

from dsh_trio._cli import main

sys.exit(main())
