"""`python -m torture.launch MODULE:FUNCTION,... ARGUMENTS`: keepq, after calling those patches."""

import pkgutil
import sys

from keepq.cli import main

if __name__ == "__main__":
    for patch in filter(None, sys.argv.pop(1).split(",")):
        pkgutil.resolve_name(patch)()
    main()
