"""Recursion on an explicit stack. A task is a generator that yields the tasks that it calls."""

from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")
Task: TypeAlias = Generator[Any, Any, Result]


def complete(task: Task[Result]) -> Result:
    """Run a task. Each `yield` gets the result of the task that it yields, or its exception."""
    stack: list[Task[Any]] = [task]
    result: Any = None
    failure: Exception | None = None
    while stack:
        try:
            stack.append(stack[-1].send(result) if failure is None else stack[-1].throw(failure))
            result, failure = None, None
        except StopIteration as stop:
            stack.pop()
            result, failure = stop.value, None
        except Exception as error:
            stack.pop()
            if not stack:
                raise
            failure = error
    return result
