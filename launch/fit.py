"""`erbp fit`."""

import sys

from erbp_jax.launch.main import main

if __name__ == "__main__":
    sys.exit(main(["fit", *sys.argv[1:]]))
