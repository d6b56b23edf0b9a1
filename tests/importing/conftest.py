from tests.imports import desk  # noqa: F401
from tests.project import project  # noqa: F401
