"""The view: the master's files at their own paths on a node. docs/view.md describes it."""
