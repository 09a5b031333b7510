from tests.formats.conftest import one_thread  # noqa: F401
