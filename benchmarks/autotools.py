"""The CPU that an autotools build takes: mostly many small programs, and some compiling."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import busy_seconds, call, median

SOURCES = 30
_CONFIGURE = """AC_INIT([sample], [1])
AM_INIT_AUTOMAKE([foreign])
AC_CONFIG_HEADERS([config.h])
AC_PROG_CC
AC_CHECK_HEADERS([fcntl.h limits.h locale.h netdb.h poll.h pwd.h signal.h termios.h missing.h])
AC_CHECK_FUNCS([dup2 fork getcwd memmove mkdir realpath select socket strdup strerror missing])
AC_CHECK_SIZEOF([long])
AC_CHECK_LIB([m], [cos])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
"""
_SOURCE = """#include "config.h"
#include <stdio.h>
#include <stdlib.h>
int {}(void) {{ return puts(PACKAGE_STRING) < 0; }}
"""


def configure_cpu_s(via: Sequence[str] = ()) -> float:
    """Of all hosts, for `./configure && make -j4` in a fresh folder."""
    names = ["main", *(f"part{number}" for number in range(1, SOURCES))]
    for name in names:
        Path(f"{name}.c").write_text(_SOURCE.format(name))
    sources = " ".join(f"{name}.c" for name in names)
    Path("Makefile.am").write_text(f"bin_PROGRAMS = sample\nsample_SOURCES = {sources}\n")
    Path("configure.ac").write_text(_CONFIGURE)
    call("autoreconf", "--install")

    def build() -> float:
        Path("build").mkdir()
        before = busy_seconds()
        call(*via, "sh", "-c", "cd build && ../configure && make -j4")
        taken = busy_seconds() - before
        call("build/sample")
        shutil.rmtree("build")
        return taken

    return median(build, 3, least=2)
