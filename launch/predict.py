"""`erbp predict`."""

import sys

from erbp_jax.launch.main import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
