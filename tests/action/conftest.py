from tests.action.steps import actions
from tests.fake_github import github
from tests.project import project

__all__ = ["actions", "github", "project"]
