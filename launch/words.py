"""`erbp words`."""

import sys
from collections.abc import Sequence

from erbp_jax.launch.shell import launch, train
from erbp_jax.tasks.words import Words


def main(argv: Sequence[str] | None = None) -> int:
    return launch(Words, argv, train)


if __name__ == "__main__":
    sys.exit(main())
