"""`erbp entailment`."""

import sys

from erbp_jax.launch.main import main

if __name__ == "__main__":
    sys.exit(main(["entailment", *sys.argv[1:]]))
