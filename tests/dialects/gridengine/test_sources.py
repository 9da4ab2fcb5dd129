"""A setting comes from qconf or from the files, whichever changed it last."""

from spooler.dialects.gridengine.sources import merged
from spooler.model.resources import ExecutionHost
from spooler.model.site import Queue


def test_fields_that_an_earlier_release_only_kept_take_effect():
    kept = (("shell", "/bin/bash"), ("shell_start_mode", "posix_compliant"), ("h_rt", "60,[n1=90]"))
    queue = merged(None, None, Queue("q", run_time=60, other_fields=kept))
    assert (queue.shell, queue.shell_start_mode) == ("/bin/bash", "posix_compliant")
    assert [(each.hosts, each.value.run_time) for each in queue.overrides] == [("n1", 90)]


def test_change_to_a_list_in_the_files_keeps_the_items_of_qconf():
    def host(**values):
        return ExecutionHost("global", tuple(values.items()))

    before, now = host(a="1", b="1", c="1"), host(a="2", c="1")
    assert merged(before, now, host(a="5", b="1", c="5", d="5")) == host(a="2", c="5", d="5")


def test_definition_that_qconf_deleted_returns_only_when_its_file_changes():
    assert merged(Queue("q"), Queue("q"), None) is None
    assert merged(Queue("q"), Queue("q", order=1), None) == Queue("q", order=1)
