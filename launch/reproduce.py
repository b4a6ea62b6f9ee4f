"""`erbp reproduce`."""

import sys
from collections.abc import Sequence

from erbp_jax.launch.shell import launch, prepared
from erbp_jax.tasks.reproduction import Reproduce


def _reproduce(settings: Reproduce) -> None:
    settings = prepared(settings)
    from erbp_jax.results.tables import as_text
    from erbp_jax.tasks.reproduction.experiment import tally

    table = settings.run()
    if settings.dry_run:
        print(as_text("estimates for these devices, from a moment of each study's training", table))
    elif len(table):
        print(as_text("rows reproduced / not reproduced / not run at this scale", tally(table)))
        print(f"\nreport: {settings.out}/report.html")


def main(argv: Sequence[str] | None = None) -> int:
    return launch(Reproduce, argv, _reproduce)


if __name__ == "__main__":
    sys.exit(main())
