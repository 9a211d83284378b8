"""What the command line chose."""

from pathlib import Path
from typing import NamedTuple

from inputs import Study


class Options(NamedTuple):
    """See ``run.py --help``."""

    seed: int
    quick: bool
    only: list[str]
    folder: Path
    figure: Path

    def wants(self, row: str) -> bool:
        """Whether the row's name holds one of the words of ``--only``."""
        return not self.only or any(word.lower() in row.lower() for word in self.only)

    def sized(self, study: Study) -> Study:
        """Return the study, or a tiny one for ``--quick``."""
        return study.tiny() if self.quick else study
