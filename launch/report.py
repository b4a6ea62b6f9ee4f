"""`erbp report`."""

import dataclasses
import sys
from collections.abc import Sequence

from erbp_jax.launch.shell import launch, new_folder, show
from erbp_jax.tasks.redrawing import Report


def _redraw(settings: Report) -> None:
    if settings.out is None and len(settings.folders) > 1:
        settings = dataclasses.replace(settings, out=new_folder(settings.command))
    show(settings.run())


def main(argv: Sequence[str] | None = None) -> int:
    return launch(Report, argv, _redraw, positional="folders")


if __name__ == "__main__":
    sys.exit(main())
