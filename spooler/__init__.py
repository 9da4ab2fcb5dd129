"""The spooler and its commands. Only `spooler.api` is a public interface."""
