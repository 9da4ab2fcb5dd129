"""A line at the foot of a terminal to which other programs write as they like.

The rows above it become the terminal's scrolling region, so no output ever reaches its row, and it
never touches theirs. It gives way to a program that takes the terminal over, as a pager does.
A terminal that does not tell its size has no known foot, and gets the text as its title.
"""

import fcntl
import os
import signal
import termios
from contextlib import suppress

FEWEST_ROWS = 4
_SAVE, _RESTORE = "\0337", "\0338"
_MAKE_ROOM = (
    "\033D\033[A"  # Down and up again, which scrolls only if the cursor is in the last row.
)
_SAVE_TITLE, _RESTORE_TITLE = "\033[22;2t", "\033[23;2t"
_WHOLE_SCREEN = "\033[r"
_PLAIN_AND_BLANK = "\033[0m\033[2K"


class StatusLine:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._text = ""
        self._size: os.terminal_size | None = None  # Of the terminal, while the line is on it.

    def show(self, text: str) -> None:
        """Call it often. It writes only when something has changed."""
        size = self._free_size()
        if size != self._size and self._size:
            self.hide()
            with suppress(OSError):  # A full-screen program has drawn too little, or lost a row.
                if os.tcgetpgrp(self._fd) == os.getpgrp() and not size:
                    os.killpg(0, signal.SIGWINCH)
        if not size or (size, text) == (self._size, self._text) or not self._take_turn():
            return
        is_new, self._size, self._text = not self._size, size, text
        if size.lines:
            region, foot = f"\033[1;{size.lines - 1}r", f"\033[{size.lines};1H"
            shown = f"{_PLAIN_AND_BLANK}\033[2m{text[: size.columns - 1]}\033[0m"
            self._write(f"{_MAKE_ROOM * is_new}{_SAVE}{region}{foot}{shown}{_RESTORE}")
        else:
            self._write(f"{_SAVE_TITLE * is_new}\033]2;{text}\a")

    def hide(self) -> None:
        if not self._size:
            return
        size, self._size = self._size, None
        with suppress(OSError):
            if not size.lines:
                self._write(_RESTORE_TITLE)
            elif size == os.get_terminal_size(self._fd):
                foot = f"\033[{size.lines};1H"
                self._write(f"{_SAVE}{_WHOLE_SCREEN}{foot}{_PLAIN_AND_BLANK}{_RESTORE}")
            else:  # The rows have moved, but it is still somewhere below the cursor.
                self._write(f"{_SAVE}{_WHOLE_SCREEN}{_RESTORE}\033[J")
            fcntl.lockf(self._fd, fcntl.LOCK_UN)

    def _free_size(self) -> os.terminal_size | None:
        try:
            size = os.get_terminal_size(self._fd)
            edits_lines = termios.tcgetattr(self._fd)[3] & termios.ICANON
            in_foreground = os.tcgetpgrp(self._fd) == os.getpgrp()
        except (OSError, termios.error):
            return None
        has_room = not 0 < size.lines < FEWEST_ROWS
        return size if edits_lines and in_foreground and has_room else None

    def _take_turn(self) -> bool:
        """Of several runs on one terminal, one at a time has the line."""
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    def _write(self, text: str) -> None:
        """In one call, which the terminal keeps whole."""
        with suppress(OSError):
            os.write(self._fd, text.encode())
