"""A driver and its child, joined by a socket pair, on different hosts."""

import pytest

from tests.nodeagent.moving.jobs import laptop_output, run

# The driver stays. Its child has the socket as `s`, and the driver has the other end as `s`.
DRIVER = """ln -s /usr/bin/python3 heavy.py; cp /usr/bin/python3 driver; ./driver - <<'END'
import os, socket, subprocess, threading
s, theirs = socket.socketpair()
code = f"import os, socket, time; s = socket.socket(fileno={{theirs.fileno()}}); " + {child!r}
child = subprocess.Popen(["./heavy.py", "-c", code], pass_fds=[theirs.fileno()])
{driver}
print("status", child.wait())
END"""
AWAIT_GO = "[time.sleep(0.01) for _ in iter(lambda: os.path.exists('go'), True)]"
DRAIN = "b''.join(iter(lambda: s.recv(1 << 16), b''))"
TALKS = {
    "questions and answers": (
        "[s.sendall(s.recv(9).upper()) for _ in range(3)]",
        "for word in b'a', b'b', b'c': s.sendall(word); print(s.recv(9))",
    ),
    "each direction ends by itself": (
        f"s.sendall({DRAIN}[::-1]); s.shutdown(socket.SHUT_WR); {AWAIT_GO}",
        f"s.sendall(b'abc'); s.shutdown(socket.SHUT_WR); print({DRAIN}); open('go', 'w')",
    ),
    "child closes its end and lives on": (
        f"s.sendall(b'bye'); s.close(); {AWAIT_GO}",
        f"theirs.close(); print({DRAIN}); open('go', 'w')",
    ),
    "child reads after the driver has closed": (
        f"print({DRAIN}, flush=True)",
        "s.sendall(b'left'); s.close(); child.wait()",
    ),
    "child uses a duplicate": (
        f"t = s.dup(); s.close(); s = t; s.sendall(b'x'); s.sendall({DRAIN}[-3:])",
        "theirs.close(); s.recv(1); threading.Event().wait(0.6); s.sendall(bytes(999999) + b'end')"
        f"; s.shutdown(socket.SHUT_WR); print({DRAIN})",
    ),
    "what is not read is left": (
        "s.recv(2)",
        "s.sendall(b'abcdef'); child.wait(); print(theirs.recv(9))",
    ),
    "megabytes both ways": (
        "[s.sendall(part) for part in iter(lambda: s.recv(1 << 16), b'')]",
        "theirs.close(); data = os.urandom(9_000_000)\n"
        "threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()\n"
        f"print({DRAIN} == data)",
    ),
}


@pytest.mark.parametrize(("child", "driver"), TALKS.values(), ids=TALKS)
def test_they_talk_as_on_one_host(pair, child, driver):
    script = DRIVER.format(child=child, driver=driver)
    job = run(pair, script, stays=("driver",))
    assert job.output == laptop_output(pair, script)
    assert job.output.endswith("status 0\n")
    assert [program.moved for program in job.programs] == [True]


@pytest.mark.parametrize(
    ("child", "driver"),
    [("s.recv(1)", "socket.send_fds(s, [b'x'], [0])"), ("socket.send_fds(s, [b'x'], [0])", "")],
    ids=["to the child", "from the child"],
)
def test_job_fails_if_an_open_file_is_sent(pair, child, driver):
    job = run(pair, DRIVER.format(child=child, driver=driver), stays=("driver",))
    assert "is a socket over which open files were sent" in job.output
    assert job.status != 0
