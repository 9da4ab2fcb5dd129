"""The spooler's durable memory: one SQLite file with the live work, the history and the keys.

Writes gather in a batch, which one commit makes durable. A store that is not sound is never
served from or replaced, and no job id or attempt number is given out twice, even after a restore.

Read schema.py (the tables), batch.py and rows.py (writing and reading them), store.py, and
history.py. Then recovery.py, which decides at a start what the file is, with watermark.py and
errors.py. reserve.py keeps room for the day that the disk fills.
"""
