"""Where the tests and the benchmarks find the reference data, which is other people's and not part of the project."""

import os
from pathlib import Path


def reference_files(pattern: str) -> list[Path]:
    """The paths that match a glob in the folder `$JBN_SHARED`, or by default in `shared` beside the checkout.

    The default folder is optional, so there may be none. Whoever sets the variable expects the data to be used, so
    then no match is an error.
    """
    chosen = os.environ.get("JBN_SHARED")
    folder = Path(chosen) if chosen else Path(__file__).parents[2] / "shared"
    paths = sorted(folder.glob(pattern))
    if chosen and not paths:
        fault = f"holds no {pattern}" if folder.is_dir() else "is not a folder"
        raise FileNotFoundError(
            f"JBN_SHARED is {chosen}, which {fault}. Set it to the reference data, or unset it to skip what needs them."
        )
    return paths
