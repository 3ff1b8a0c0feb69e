import sys

from patchwhite.cli import main

sys.exit(main())
