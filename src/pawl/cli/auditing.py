"""What went wrong, and where a release came from."""

from pawl.cli.options import Commands

COMMANDS: Commands = {}
