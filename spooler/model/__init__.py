"""Jobs, nodes, grants and events as plain typed data. Private, like all but `spooler.api`."""
