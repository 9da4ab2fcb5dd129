"""A moved program at a terminal."""

import os
import termios

import pytest

from tests.nodeagent.moving.jobs import Job, run
from tests.terminal import read_until


class Terminal:
    def __init__(self, cluster):
        self._cluster = cluster
        self.master, self.slave = os.openpty()

    def begin(self, script):
        path = os.ttyname(self.slave)
        script = f"ln -s /usr/bin/python3 heavy.py; exec <> {path} >&0 2>&0\n{script}"
        return Job(self._cluster, script)

    def type(self, text):
        os.write(self.master, text)

    def shows(self, text):
        return read_until(self.master, text)


@pytest.fixture
def terminal(pair):
    opened = Terminal(pair)
    yield opened
    os.close(opened.master)
    os.close(opened.slave)


def test_program_moves_and_sees_a_terminal_of_the_same_size(terminal):
    termios.tcsetwinsize(terminal.slave, (33, 111))
    job = terminal.begin("./heavy.py -c 'import os; print(*os.get_terminal_size(), os.isatty(0))'")
    assert terminal.shows(b"\n") == b"111 33 True\r\n"
    job.finish()
    assert job.programs[0].moved


def test_typed_input_that_is_not_read_is_left_for_the_script(terminal):
    job = terminal.begin('./heavy say ready await go; read -r line; echo "script got $line"')
    terminal.shows(b"ready\r\n")
    terminal.type(b"ahead\n")
    terminal.shows(b"ahead\r\n")
    job.go()
    assert terminal.shows(b"\n") == b"script got ahead\r\n"


def test_program_reads_edited_lines_until_ctrl_d(terminal):
    job = terminal.begin("./heavy cat > out; echo finished")
    terminal.type(b"onx\x7fe\ntwo\n\x04")
    assert terminal.shows(b"finished").count(b"two") == 1
    assert (job.directory / "out").read_text() == "one\ntwo\n"


def test_program_that_polls_first_gets_its_input(terminal):
    terminal.begin("./heavy.py -c 'import select; select.select([0], [], []); print([input()])'")
    terminal.type(b"word\n")
    assert b"['word']" in terminal.shows(b"]")


def test_password_is_not_echoed(terminal):
    job = terminal.begin("./heavy.py -c 'import getpass; print(len(getpass.getpass()), \"long\")'")
    terminal.shows(b"Password: ")
    terminal.type(b"secret\n")
    assert terminal.shows(b"long").strip() == b"6 long"
    job.finish()
    assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO


AWAIT_GO = "print('ready'); [time.sleep(0.01) for _ in iter(lambda: os.path.exists('go'), True)]"
BEFORE = {
    "sets the modes": "termios.tcsetattr(1, termios.TCSANOW, termios.tcgetattr(1))",
    "turns line editing off": "tty.setcbreak(0, termios.TCSANOW)",
    "reads one line": "os.read(0, 99)",
}


@pytest.mark.parametrize("code", BEFORE.values(), ids=BEFORE)
def test_type_ahead_is_left_by_a_program_that_has_used_the_terminal(terminal, code):
    program = f'./heavy.py -c "import os, termios, time, tty; {code}; {AWAIT_GO}"'
    job = terminal.begin(f'{program}; read -r line; echo "script got $line."')
    terminal.type(b"first\n" if "read" in code else b"")
    terminal.shows(b"ready\r\n")
    terminal.type(b"ahead\n")
    job.go()
    assert b"script got ahead." in terminal.shows(b".")


def test_readline_takes_its_own_lines_only(terminal):
    program = './heavy.py -c \'import readline; print([input("> "), input("> ")])\''
    terminal.begin(f'{program}; read -r line; echo "script got $line."')
    terminal.shows(b"> ")
    terminal.type(b"one\ntwo\nthree\n")
    screen = terminal.shows(b".")
    assert b"['one', 'two']" in screen
    assert b"script got three." in screen


def test_a_line_typed_ahead_is_left_while_the_terminal_is_still_raw(terminal):
    code = "import os, time, tty; tty.setcbreak(0); print(1); print(os.read(0, 9)); time.sleep(0.3)"
    terminal.begin(f"./heavy.py -c '{code}'; read -r line; echo \"script got $line.\"")
    terminal.shows(b"1")
    terminal.type(b"one\ntwo\n")
    assert b"script got two." in terminal.shows(b".")


def test_user_is_told_of_a_line_that_went_to_a_program_which_never_read_it(terminal):
    code = "import os, select, tty; tty.setcbreak(0); print(1); os.read(0, 1); print(2)"
    terminal.begin(f"./heavy.py -c '{code}; select.select([0], [], [])'; echo finished")
    terminal.shows(b"1")
    terminal.type(b"y")
    terminal.shows(b"2")
    terminal.type(b"next\n")
    assert b"type that again" in terminal.shows(b"finished")


def test_password_comes_from_the_terminal_although_all_streams_are_redirected(terminal):
    code = "import getpass, sys; print(getpass.getpass(), *sys.stdin.read().split())"
    job = terminal.begin(f"""setsid -wc bash -c "seq 3 | ./heavy.py -c '{code}' > out 2> log" """)
    terminal.shows(b"Password: ")
    terminal.type(b"secret\n")
    job.finish()
    assert (job.directory / "out").read_text() == "secret 1 2 3\n"
    assert job.programs[0].moved


def test_ctrl_z_and_a_read_from_the_background_stop_a_moved_program_and_its_child(terminal):
    job = terminal.begin("HISTFILE= exec setsid -wc bash --norc -bi")
    code = "print('read' + 'y', flush=True); print('got' + input())"
    terminal.type(f"""./heavy run ./heavy.py -ISc "{code}"\n""".encode())
    terminal.shows(b"ready")
    terminal.type(b"\x1a")
    terminal.shows(b"Stopped")
    terminal.type(b"s=$?; bg; (echo status $s; exec sleep 100)\n")
    terminal.shows(b"status 148")
    terminal.type(b"typed\n")
    terminal.shows(b"Stopped")
    terminal.type(b"\x03")
    terminal.shows(b"^C")
    terminal.type(b"fg; exit\n")
    terminal.shows(b"input()")
    terminal.type(b"1\n")
    terminal.shows(b"got1")
    job.finish()
    assert job.status == 0 and job.programs[0].moved


def test_interactive_shell_has_job_control_and_restores_the_terminal(terminal):
    before = termios.tcgetattr(terminal.slave)
    job = terminal.begin("PS1='ready>' $ghost --on node1 --terminal -- sh -i; echo status $?")
    terminal.shows(b"ready>")
    terminal.type(b"./heavy say started pause\r")
    terminal.shows(b"started\r\n")
    terminal.type(b"\x03")
    terminal.shows(b"ready>")
    terminal.type(b"exit $?\r")
    terminal.shows(b"status 130")
    job.finish()
    assert termios.tcgetattr(terminal.slave) == before


def test_terminal_is_given_even_if_the_caller_has_none(pair):
    job = run(pair, "echo typed | $ghost --on node1 --terminal -- sh -c 'test -t 1 && cat | wc -c'")
    assert job.output.split() == ["typed", "6"]
