"""Decides and tells: the command, settings, verdicts, the result store, reports and GitHub."""
