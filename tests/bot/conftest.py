from tests.fake_github import github
from tests.project import project

__all__ = ["github", "project"]
