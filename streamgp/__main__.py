"""`python -m streamgp` is the `streamgp` command."""

import sys

from streamgp.cli.main import main

sys.exit(main())
