"""The `bpspool` command: a file for each verb."""
