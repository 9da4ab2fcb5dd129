import os

from nodeagent.protocol.invitation import Invitation
from spooler.provision import host_setup


def test_under_systemd_root_gets_a_unit_that_leaves_jobs_running(tmp_path, monkeypatch):
    directory = tmp_path / "50% full/n01"
    (build := directory / "builds/1").joinpath("bin").mkdir(parents=True)
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(host_setup, "SYSTEMD", tmp_path)
    monkeypatch.setattr(host_setup, "UNITS", tmp_path / "system")
    host_setup.UNITS.mkdir()
    monkeypatch.setattr(os, "getuid", lambda: 0)
    invitation = Invitation(1, "n01", "tcp://127.0.0.1:1", "a", "b", "c")
    host_setup.settle(host_setup.InstallRequest(str(directory), invitation, 3), build)

    name = "bpspool-agent-n01.service"
    unit = (tmp_path / "system" / name).read_text()
    assert '50%% full/n01/builds/1/bin/python" "-Im"' in unit
    assert '50%% full/n01/agent.log" "--slots=3" "--end-old-tasks"\n' in unit
    assert "KillMode=process" in unit
    calls = (tmp_path / "calls").read_text().splitlines()
    assert "\nRemoveIPC=no\n" in (tmp_path / "logind.conf.d/50-bpspool.conf").read_text()
    assert calls.pop(0) == "kill --signal=HUP systemd-logind"
    assert calls == ["daemon-reload", f"enable {name}", f"stop {name}", f"start {name}"]
    assert (directory / "join").stat().st_mode & 0o077 == 0
