import sys

from jaxdata.cli import main

sys.exit(main())
