"""Who scores a workspace's tasks."""

from pawl.core.tasks import Checker
from pawl.tasks.checkers.load import load_checker
from pawl.workspace.models import Models


def checker_for(models: Models) -> Checker:
    return load_checker(models.config.data.checker, root=models.root)
