"""Compiled code is kept between processes, but never outlives what it was compiled from."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from streamhs.kernels import compiler
from streamhs.kernels.compiler import source_stamp

KERNELS = Path(compiler.__file__).parent
HELPER = "from .compiler import inlined\n\n@inlined\ndef number():\n    return {}\n"
KERNEL = (
    "from .compiler import kernel\nfrom .helper import number\n\n"
    "@kernel\ndef answer():\n    return number()\n"
)


def test_a_change_to_an_inlined_helper_compiles_the_kernel_again(tmp_path):
    package = tmp_path / "copied"
    package.mkdir()
    shutil.copy(compiler.__file__, package)
    (package / "main.py").write_text(KERNEL)

    def answer_and_cache_hits(number):
        (package / "helper.py").write_text(HELPER.format(number))
        for path in package.glob("*.py"):  # As a copy or an image's layer would.
            path.touch()
        code = "from copied.main import answer; print(answer(), len(answer.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", code]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert answer_and_cache_hits(1) == ["1", "0"]
    assert answer_and_cache_hits(1) == ["1", "1"]
    assert answer_and_cache_hits(2) == ["2", "0"]
    assert len(list(tmp_path.glob("cache/*/*.nbc"))) == 1


def halved(x):
    return x / 2


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[: len(whole) // 4] + bytes(100) + whole[len(whole) // 4 + 100 :],
    ],
    ids=["empty", "cut short", "zeros"],
)
def test_a_damaged_cache_is_a_miss_and_is_mended(damage, ending, tmp_path, monkeypatch):
    def is_hit():
        compiled = compiler.kernel(halved)
        assert compiled(3) == 1.5
        return bool(compiled.stats.cache_hits)

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert not is_hit()
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(damage(file.read_bytes()))
    assert (is_hit(), is_hit()) == (False, True)


def test_the_stamp_follows_the_version_the_flags_and_subfolders(tmp_path):
    (tmp_path / "matrix").mkdir()
    flags = {"fastmath": {"reassoc", "contract"}}
    stamps = [
        source_stamp(tmp_path, flags, "1.0"),
        source_stamp(tmp_path, flags, "1.1"),
        source_stamp(tmp_path, {"fastmath": {"reassoc"}}, "1.0"),
    ]
    (tmp_path / "matrix/dense.py").write_text("LANES = 8")
    assert len({*stamps, source_stamp(tmp_path, flags, "1.0")}) == 4


def test_kernels_use_no_code_that_the_stamp_misses():
    sources = "".join(path.read_text() for path in KERNELS.rglob("*.py"))
    outside = set(re.findall(r"(?:from|import) streamhs\.(?!kernels)([\w.]+)", sources))
    assert outside <= {"support.sizes", "support.types", "support.version"}
