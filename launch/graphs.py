"""`erbp graphs`."""

import sys
from collections.abc import Sequence

from erbp_jax.launch.shell import launch, train
from erbp_jax.tasks.graphs import Graphs


def main(argv: Sequence[str] | None = None) -> int:
    return launch(Graphs, argv, train)


if __name__ == "__main__":
    sys.exit(main())
