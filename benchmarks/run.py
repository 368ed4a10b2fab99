"""Time nearfit beside its peers, and print Markdown tables.

uv run --group benchmark python benchmarks/run.py [SUITE ...] [--only TEXT]
"""

import argparse
import importlib
import logging
import os
import warnings

# These pin OpenBLAS to an older processor on some machines, which would slow the peers.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

SUITES = {
    "search": ["wide", "hard", "grid", "metrics", "scaling"],
    "skipping": ["skipping"],
    "family": ["family", "growth"],
    "models": ["tuning", "linear", "kernels"],
    "regression": ["regression", "overhead"],
    "objects": ["objects"],
    "series": ["convolutions", "series", "long_text"],
    "accuracy": ["probabilities", "features"],
    "suite": ["accuracy", "without_trees", "honesty", "auto"],
    "decisions": ["audit", "reasons"],
    "commands": ["files", "encoding", "cluster"],
}

if __name__ == "__main__":
    homes = {suite: module for module, suites in SUITES.items() for suite in suites}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(homes)}; all by default")
    parser.add_argument("--only", default="", help="run just the cases whose names match this pattern")
    parser.add_argument("--alone", action="store_true", help="skip the peers, to compare two commits of nearfit")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    harness = importlib.import_module("harness")
    harness.ONLY = given.only
    harness.ALONE = given.alone
    print(harness.machine())
    for suite in given.suites or homes:
        print(f"\n## {suite}\n")
        getattr(importlib.import_module(homes[suite]), suite)()
