import os
import subprocess
import sys
import tempfile

import pytest

from scspatialde._core import compiler

SCRIPT = """
import gc
import numpy as np
from scspatialde._core.counts import survey
print(survey(np.eye(3)).totals.sum(), gc.isenabled())
"""
#: Tests may run as root, who can write anywhere, so these make numba's own search for a folder fail.
READ_ONLY = """
import tempfile
make = tempfile.TemporaryFile
def refuse(*args, dir=None, **kwargs):
    if dir is not None and "scspatialde-" not in dir.removeprefix(tempfile.gettempdir())[:13]:
        raise PermissionError(dir)
    return make(*args, dir=dir, **kwargs)
tempfile.TemporaryFile = refuse
"""


@pytest.mark.parametrize("read_only", [False, True])
def test_only_the_first_process_compiles_and_it_says_so(read_only, tmp_path):
    folders = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", READ_ONLY * read_only + SCRIPT]
    runs = [subprocess.run(command, env=os.environ | folders, capture_output=True, text=True) for _ in range(2)]
    assert [run.stdout for run in runs] == ["3.0 True\n"] * 2
    assert [run.stderr for run in runs] == [compiler.NOTICE + "\n", ""]
    assert any(tmp_path.glob("scspatialde-*/*/*.nbi")) == read_only


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert compiler._private_folder() is not None
    next(tmp_path.iterdir()).chmod(0o777)
    assert compiler._private_folder() is None
