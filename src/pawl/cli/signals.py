"""Signals that need no reference."""

from pawl.cli.options import Commands

COMMANDS: Commands = {}
