"""The one thread that runs the model."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class InferenceWorker:
    """Serializes calls to the model, so that no request sees another's state."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "inference")

    def submit[*Args, Result](
        self, function: Callable[[*Args], Result], *arguments: *Args
    ) -> Future[Result]:
        return self._executor.submit(function, *arguments)
