import pytest
from msgspec.structs import replace

from nodeagent.view import plan
from nodeagent.view.host_mounts import HostMounts, Top, parse_mounts
from nodeagent.view.plan import Source

TOPS = (*(Top(b"/" + name) for name in b"dev home opt proc tmp usr var".split()),)
BIN = Top(b"/bin", False, b"usr/bin")


def host(boot, *mounts, tops=(*TOPS, BIN)):
    """Each mount reads "POINT KIND SOURCE [ROOT]", and lies on the root file system."""
    lines = ["1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"]
    for number, mount in enumerate(mounts, 2):
        point, kind, source, root = [*mount.split(), "/"][:4]
        lines.append(f"{number} 1 0:{number} {root} {point} rw shared:1 - {kind} {source} rw\n")
    return HostMounts(boot, parse_mounts("".join(lines).encode()), tops, ("head", "10.0.0.1"))


def sources(parts, *paths):
    return [plan.source_of(parts, path.encode()) for path in paths]


def test_a_host_that_has_all_the_masters_mounts_needs_no_view():
    assert plan.whole(host("one"), host("one"), (), ()) == ()


def test_another_machines_disk_is_not_the_masters_though_its_device_number_is():
    parts = plan.whole(host("one"), host("two"), (b"/var/lib/agent",), (b"/opt/cuda",))
    assert sources(parts, "/usr/bin/cc", "/tmp/x", "/var/lib/other") == [Source.MASTER] * 3
    assert sources(parts, "/proc/1", "/dev/null", "/var/lib/agent/bin") == [Source.NODE] * 3
    assert sources(parts, "/opt/cuda/lib", "/opt/cudax") == [Source.LOCAL, Source.MASTER]
    assert plan.Part(b"/bin", Source.LINK, b"usr/bin") in parts


@pytest.mark.parametrize(
    ("masters", "nodes", "source"),
    [
        (["/home nfs filer:/home"], ["/home nfs4 filer:/home/"], Source.NODE),
        (["/home nfs filer:/"], ["/home nfs filer:/ /other"], Source.MASTER),
        (["/home nfs filer:/home"], ["/home nfs spare:/home"], Source.MASTER),
        (["/home nfs filer:/home"], ["/home/ann nfs filer:/home/ann"], Source.NODE),
        (["/home lustre mds@o2ib:/fs"], ["/home lustre mds@o2ib:/fs"], Source.NODE),
        (["/home lustre a@tcp:b@tcp:/fs"], ["/home lustre b@o2ib,c@o2ib:/fs"], Source.NODE),
        (["/home lustre a@tcp:/fs"], ["/home lustre b@o2ib:/fs"], Source.MASTER),
        (["/home lustre a@tcp:/fs"], ["/home lustre a@tcp:/other"], Source.MASTER),
        (["/home autofs auto.home"], ["/home autofs auto.home"], Source.NODE),
        ([], ["/home nfs4 head.example.org:/export/home"], Source.NODE),
        ([], ["/home nfs 10.0.0.1:/home"], Source.NODE),
        ([], ["/home nfs head:/srv/images"], Source.MASTER),
        ([], ["/home nfs head:/"], Source.MASTER),
        (["/home autofs systemd-1"], ["/home autofs systemd-1"], Source.MASTER),
        (["/home wekafs b1/home"], ["/home wekafs b1/home"], Source.NODE),
        ([], ["/home nfs filer:/home"], Source.MASTER),
        (["/home tmpfs tmpfs"], ["/home tmpfs tmpfs"], Source.MASTER),
    ],
)
def test_shared_storage_is_told_from_the_mounts(masters, nodes, source):
    parts = plan.whole(host("one", *masters), host("two", *nodes), (), (), trusts_nfs=True)
    assert sources(parts, "/home/ann/data") == [source]


def test_the_master_serves_nfs_unless_the_site_says_that_it_is_shared():
    mounts = "/home nfs filer:/home", "/opt nfs filer:/opt", "/var/data lustre mds:/fs"
    given = host("one", *mounts), host("two", *mounts), (b"/opt",), ()
    parts = plan.whole(*given)
    assert sources(parts, "/home/ann", "/opt/x", "/var/data") == [Source.MASTER, *[Source.NODE] * 2]
    assert plan.nfs_trees(parts, plan.whole(*given, trusts_nfs=True)) == [b"/home"]


def test_a_diskless_nodes_image_on_the_master_is_not_the_masters_own_tree():
    image = parse_mounts(b"1 0 0:9 / / rw - nfs head:/srv/images/rocky9 rw\n")
    parts = plan.whole(host("one"), replace(host("two"), mounts=image), (), ())
    assert sources(parts, "/usr/bin/cc", "/home/ann") == [Source.MASTER] * 2


def test_what_systemd_mounts_on_demand_counts_once_it_is_there():
    table = b"""1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 0:2 / /home rw - autofs systemd-1 rw
3 2 0:3 / /home rw - nfs filer:/home rw
"""
    master, node = (replace(host(boot), mounts=parse_mounts(table)) for boot in ("one", "two"))
    assert sources(plan.whole(master, node, (), (), True), "/home/ann") == [Source.NODE]


@pytest.mark.parametrize(
    ("address", "source"), [("10.0.0.1", Source.NODE), ("127.0.0.1", Source.MASTER)]
)
def test_the_master_is_known_by_its_address_under_a_second_name(address, source):
    table = f"""1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 0:2 / /home rw - nfs4 head-ib:/home rw,clientaddr=10.0.0.2,addr={address}
"""
    master = replace(host("one"), names=("head", "10.0.0.1", "127.0.0.1"))
    node = replace(host("two"), mounts=parse_mounts(table.encode()))
    assert sources(plan.whole(master, node, (), (), trusts_nfs=True), "/home/ann") == [source]


def test_a_mount_point_may_have_a_space():
    assert host("one", r"/mnt/my\040disk ext4 /dev/sdb").mounts[1].point == b"/mnt/my disk"


def test_a_named_node_keeps_its_tmp_and_gets_only_what_is_wanted():
    node = host("two")
    full = plan.whole(host("one"), node, (), ())
    wanted = (b"/home/ann", b"/tmp/run/a", b"/var/data")
    parts = plan.partial(full, node, wanted, lambda path: path.count(b"/") > 1)
    assert sources(parts, "/home/ann", "/tmp/run/b") == [Source.MASTER, Source.BIND]
    assert sources(parts, "/tmp/staged", "/var/tmp/staged", "/usr/bin") == [Source.NODE] * 3
    assert plan.partial(full, node, (b"/proc/self",), lambda path: True) == ()
