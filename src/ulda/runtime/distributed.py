"""The processes that share one run. With a single process, every collective is trivial."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn

from ulda.errors import UldaError

if TYPE_CHECKING:
    from lightning_fabric import Fabric

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    fabric: "Fabric | None" = None
    """Set where this process is one of several."""

    @property
    def size(self) -> int:
        return self.fabric.world_size if self.fabric else 1

    @property
    def rank(self) -> int:
        """Rank zero alone writes files and reports progress."""
        return self.fabric.global_rank if self.fabric else 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """This process's items. None is repeated or dropped, so shards may differ in length."""
        return items[self.rank :: self.size]

    def rank_zero(self, work: Callable[[], T]) -> T:
        """Have rank zero do `work`. Everyone waits for it, and gets its result or its refusal."""
        if not self.fabric:
            return work()
        result: Any = None
        try:
            result = work() if self.rank == 0 else None
        except UldaError as error:
            result = error
        if isinstance(result := self.fabric.strategy.broadcast(result), UldaError):
            raise result
        return result

    def all_gather(self, mine: Sequence[T]) -> list[T]:
        """The results for every process's `shard`, back in the order of the items."""
        if not self.fabric:
            return list(mine)
        shards: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(shards, list(mine))
        return [shards[n % self.size][n // self.size] for n in range(sum(map(len, shards)))]

    def all_reduce(self, mine: Tensor) -> Tensor:
        """The sum over all processes. Its gradient reaches this process's term."""
        if not self.fabric:
            return mine
        # Not Fabric's, which puts a barrier first and so makes the host wait.
        total = mine.detach().clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total + (mine - mine.detach())

    def replicate_module(self, module: nn.Module) -> nn.Module:
        """A wrapper whose backward pass averages the gradients over the processes."""
        return self.fabric.strategy.setup_module(module) if self.fabric else module

    def all_reduce_gradients(self, parameters: Iterable[Tensor]) -> None:
        for parameter in parameters if self.fabric else ():
            mine = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = self.all_reduce(mine)
