import subprocess

import pytest

from nodeagent.protocol.invitation import Invitation
from spooler.model.refusal import Refusal
from spooler.provision import installation
from spooler.provision.host_setup import InstallRequest
from spooler.provision.ssh import log_in
from tests.cluster import eventually


def echo(host="n01", accept_new=False):
    with log_in(host, accept_new) as login:
        return login.run(["echo", "it's $HOME; `text`"]) == "it's $HOME; `text`"


def test_an_included_alias_leads_to_the_host_and_its_key(sshd):
    assert echo()


def test_hashed_names_patterns_and_any_known_kind_of_key_are_understood(sshd):
    sshd.know((sshd.folder / "host-ecdsa.pub").read_text())
    subprocess.run(["ssh-keygen", "-qHf", sshd.ssh / "known_hosts"], check=True)
    assert echo()
    lines = f"@cert-authority * {sshd.host_key}damaged line here\n[127.*]:* {sshd.host_key}"
    (sshd.ssh / "known_hosts").write_text(lines)
    assert echo()


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_changed_host_key_is_never_accepted(sshd, kind):
    sshd.know(sshd.make_key(sshd.folder / "other", kind))
    (sshd.ssh / "lax.conf").write_text("StrictHostKeyChecking no\n")
    with pytest.raises(Refusal, match=r"has changed.*ssh-keygen -R"):
        echo(accept_new=True)


def test_a_revoked_host_key_is_refused(sshd):
    sshd.know(sshd.host_key, "@revoked ")
    with pytest.raises(Refusal, match="revoked"):
        echo(accept_new=True)


def test_a_new_host_key_needs_consent_and_is_then_recorded(sshd):
    (sshd.ssh / "known_hosts").write_text("# no hosts\n")
    with pytest.raises(Refusal, match="--accept-new"):
        echo()
    assert echo(accept_new=True)
    assert echo()


def test_a_key_that_only_the_ssh_agent_has_is_used(sshd, monkeypatch):
    hidden = (sshd.ssh / "cluster").rename(sshd.folder / "hidden")
    with pytest.raises(Refusal, match="ssh-copy-id n01"):
        echo()
    address = sshd.folder / "agent"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
    with subprocess.Popen(["ssh-agent", "-D", "-a", address]) as agent:
        try:
            eventually(lambda: subprocess.run(["ssh-add", hidden]).returncode == 0)
            assert echo()
        finally:
            agent.terminate()


@pytest.mark.parametrize("way", ["ProxyJump gate", "ProxyCommand ssh -F {config} -W %h:%p gate"])
def test_a_host_is_reached_through_a_gateway(sshd, way):
    plain = sshd.folder / "plain"
    plain.write_text(
        f"HostName 127.0.0.1\nPort {sshd.port}\nIdentityFile {sshd.ssh}/cluster\n"
        f"UserKnownHostsFile {sshd.ssh}/known_hosts\n"
    )
    (sshd.ssh / "way.conf").write_text(f"Host n01\n {way.format(config=plain)}\n")
    assert echo()


def test_another_architecture_is_named(sshd):
    (sshd.folder / "bin/uname").write_text("#!/bin/sh\necho Linux s390\n")
    (sshd.folder / "bin/uname").chmod(0o755)
    with log_in("n01", False) as login, pytest.raises(Refusal, match="it runs Linux s390"):
        installation.probe_host(login)


def test_host_with_another_python_gets_the_masters(sshd, monkeypatch, tmp_path):
    order = InstallRequest(str(tmp_path / "a b"), Invitation(2, "n01", "", "", "", ""))
    with log_in("n01", False) as login:
        with monkeypatch.context() as patch:
            patch.setattr(installation.sysconfig, "get_config_var", lambda name: "cpython-399")
            host = installation.probe_host(login)
        _, python = installation.copy_build(login, host, order, lambda step: None)
        code = "import ssl, sys, zmq; print(sys.executable); print(open('/proc/self/maps').read())"
        executable, *maps = login.run([python, "-Ic", code]).splitlines()
    assert executable == python
    loaded = [line for line in maps if ".so" in line and "/gconv/" not in line]
    assert loaded and all(order.directory in line for line in loaded)


def test_faulty_settings_are_named_in_the_words_of_ssh(sshd):
    (sshd.ssh / "bad.conf").write_text("Prot 22\n")
    with pytest.raises(Refusal, match=r"bad.conf: line 1: Bad configuration option: prot"):
        echo()


def test_host_that_cannot_be_reached_is_named(sshd):
    (sshd.ssh / "a.conf").write_text("Host n01\n ProxyCommand false\n")
    with pytest.raises(Refusal, match="check that `ssh n01` works"):
        echo()
