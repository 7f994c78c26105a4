"""Replaying a function of tensors as a CUDA graph, once it has been checked against eager mode."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ulda.errors import gist
from ulda.runtime.progress import Progress

EAGER_CALL_COUNT = 2
"""Calls that run eagerly first, so that kernels are chosen and lazy state exists."""
TOLERANCE = 0.1
"""Of the relative error: atomic additions in bfloat16 make even two eager runs differ."""


def _list_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class CapturedFunction[Inputs, Outputs]:
    """Calls `function`, as a graph if it can be captured and otherwise eagerly, with a message.

    The inputs' shapes must not change. A replay's outputs are overwritten by the next call.
    """

    def __init__(
        self,
        function: Callable[[Inputs], Outputs],
        description: str,
        progress: Progress,
        state: Sequence[Tensor] = (),
        select_compared: Callable[[Outputs], list[Tensor]] = _list_tensors,
    ) -> None:
        """`state` is what a call changes in place, such as BatchNorm's statistics."""
        self.function, self.description, self.progress = function, description, progress
        self.state, self.select_compared = state, select_compared
        self._call_count = 0
        self._previous_inputs: Inputs | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream()
        """Of the capture and of every eager call, since autograd remembers a leaf's stream. It is
        not shared: graphs of one capture stream share cuBLAS's workspace, and could not overlap."""

    def __call__(self, inputs: Inputs) -> Outputs:
        self._call_count += 1
        if self._call_count == EAGER_CALL_COUNT:
            self._previous_inputs = tree_map_only(Tensor, Tensor.clone, inputs)
        elif self._previous_inputs is not None:
            previous_inputs, self._previous_inputs = self._previous_inputs, None
            try:
                self._capture_and_check([previous_inputs, inputs])
            except Exception as error:  # the network may be the user's, and may raise anything
                self._graph = None
                self.progress.say(
                    f"{self.description} runs in eager mode, which is slower, because it cannot "
                    f"be captured as a CUDA graph: {gist(error.__cause__ or error)}"
                )
        return self._replay(inputs) if self._graph else self._call_eagerly(inputs)

    def _call_eagerly(self, inputs: Inputs) -> Outputs:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return self.function(inputs)
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_and_check(self, trial_inputs: Sequence[Inputs]) -> None:
        expected = [self._evaluate(self._call_without_waiting, inputs) for inputs in trial_inputs]
        static_inputs = tree_map_only(Tensor, Tensor.clone, trial_inputs[0])
        self._static_inputs, graph = _list_tensors(static_inputs), torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        generator_state = generator.clone_state()
        try:
            with (
                torch.cuda.stream(torch.cuda.current_stream()),  # a failure would not restore it
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._static_outputs = self.function(static_inputs)
        except Exception:
            generator.graphsafe_set_state(generator_state)  # the old state stays in capture mode
            raise
        self._graph = graph
        for inputs, references in zip(trial_inputs, expected, strict=True):
            for actual, reference in zip(
                self._evaluate(self._replay, inputs), references, strict=True
            ):
                # A comparison with NaN is false, so float16's overflows pass.
                if (error := (actual - reference).norm() / reference.norm()) > TOLERANCE:
                    raise RuntimeError(f"a replay differs from eager mode by {float(error):.0%}")

    def _call_without_waiting(self, inputs: Inputs) -> Outputs:
        """A wait for the device is found here, since a failed capture can leave CUDA unusable."""
        previous_mode = torch.cuda.get_sync_debug_mode()
        try:
            with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
                torch.cuda.set_sync_debug_mode("error")
            return self._call_eagerly(inputs)
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)

    def _evaluate(self, call: Callable[[Inputs], Outputs], inputs: Inputs) -> list[Tensor]:
        with _restoring_state(self.state):
            return [x.to(torch.float32, copy=True) for x in self.select_compared(call(inputs))]

    def _replay(self, inputs: Inputs) -> Outputs:
        assert self._graph
        for static, tensor in zip(self._static_inputs, _list_tensors(inputs), strict=True):
            static.copy_(tensor)
        self._graph.replay()
        return self._static_outputs


@contextmanager
def _restoring_state(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Of the tensors, and of the GPU's random generator."""
    copies, rng_state = [tensor.clone() for tensor in tensors], torch.cuda.get_rng_state()
    try:
        yield
    finally:
        torch.cuda.set_rng_state(rng_state)
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.copy_(copy)


def iterate_on_side_stream[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Produce each item on a second CUDA stream, so that it overlaps the use of earlier items."""
    main_stream, side_stream = torch.cuda.current_stream(), torch.cuda.Stream()
    side_stream.wait_stream(main_stream)
    iterator = iter(items)
    while True:
        with torch.cuda.stream(side_stream):
            item = tree_map_only(Tensor, Tensor.clone, next(iterator, None))
        if item is None:
            return
        main_stream.wait_stream(side_stream)
        for tensor in _list_tensors(item):
            tensor.record_stream(main_stream)
        yield item
