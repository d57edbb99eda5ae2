"""frouter as a library. See docs/library.md."""

from typing import TYPE_CHECKING

from frouter.version import VERSION as __version__

__all__ = [
    "ExecutionResult",
    "Executor",
    "ExecutorSettings",
    "ModelError",
    "ToolCallRecord",
    "ToolSpec",
    "Usage",
    "__version__",
    "create_executor",
]

if TYPE_CHECKING:
    from frouter.executor import (
        ExecutionResult,
        Executor,
        ExecutorSettings,
        ModelError,
        ToolCallRecord,
        ToolSpec,
        Usage,
        create_executor,
    )
else:

    def __getattr__(name):
        """Loaded on first use, since `frouterd` passes through here too. Importing `requests` is most of
        its start, seconds on a router, in which a HUP would end it; and `stats` would take 2.5 times as long.
        """
        if name not in __all__:
            raise AttributeError(f"module 'frouter' has no attribute {name!r}")
        from frouter import executor

        return getattr(executor, name)
