"""`erbp grammar`."""

import sys

from erbp_jax.launch.main import main

if __name__ == "__main__":
    sys.exit(main(["grammar", *sys.argv[1:]]))
