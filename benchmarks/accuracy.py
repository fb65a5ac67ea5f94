"""Error, interval coverage and time on the synthetic problems: the median, and the worst.

python -m benchmarks.accuracy [NAME ...] [--seeds 5] [--first 0] [--method auto] [--noise 0]
"""

import argparse
from functools import partial

from benchmarks.problems import TASKS
from benchmarks.reporting import parse_with_seeds, show
from benchmarks.scoring import SCORES, over_seeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(TASKS)}")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--noise", type=float, default=0.0, help="fraction of the signal's RMS")
    options = parse_with_seeds(parser, 5)
    if strangers := [name for name in options.names if name not in TASKS]:
        parser.error(f"no task {', '.join(strangers)}; choose from {', '.join(TASKS)}")
    builders = {name: partial(TASKS[name], noise=options.noise) for name in options.names or TASKS}
    show("Accuracy", SCORES, over_seeds(builders, options.seeds, method=options.method))


if __name__ == "__main__":
    main()
