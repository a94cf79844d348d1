"""Model judges."""

from pawl.cli.options import Commands

COMMANDS: Commands = {}
