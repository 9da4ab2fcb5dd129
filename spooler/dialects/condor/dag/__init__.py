"""DAGs: their files and their rules. `spooler.dagman` is the program that runs one."""
