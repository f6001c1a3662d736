"""The installed `reglab` command: runs train.py as a script."""

import runpy

from reglab.base import home


def main() -> None:
    runpy.run_path(str(home.HOME / "train.py"), run_name="__main__")


if __name__ == "__main__":
    main()
