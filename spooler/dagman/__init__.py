"""The program that submits a DAG, and that then runs it as a job: a client of the spooler."""
