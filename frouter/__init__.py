"""frouter as a library. See docs/library.md."""

from frouter.executor import (
    ExecutionResult,
    Executor,
    ExecutorSettings,
    ToolCallRecord,
    ToolSpec,
    create_executor,
)
from frouter.models.answers import Usage
from frouter.models.client import ModelError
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
