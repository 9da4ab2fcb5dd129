"""The agent that runs on every host. Nothing in this package is a public interface."""
