"""What torch needs so that a seed fixes its results: its generators and its threads."""

import contextlib
from collections.abc import Iterator

import torch

from zoo_core.arrays import Rng


@contextlib.contextmanager
def seeded(rng: Rng, device: str = "cpu") -> Iterator[None]:
    """Make torch's random numbers follow `rng` within the block, as when a module is built.

    torch's own generators are left as they were, and so is `rng` if torch drew nothing.
    """
    generators = [torch.default_generator]
    if device != "cpu":
        torch.cuda.init()  # type: ignore[no-untyped-call]
        index = torch.device(device).index
        generators.append(
            torch.cuda.default_generators[torch.cuda.current_device() if index is None else index]
        )
    callers, before = [each.get_state() for each in generators], rng.bit_generator.state
    seed = rng.bit_generator.random_raw()
    rng.bit_generator.state = before
    fresh = [each.manual_seed(seed).get_state() for each in generators]
    try:
        yield
    finally:
        if not all(map(torch.equal, fresh, (each.get_state() for each in generators))):
            rng.bit_generator.random_raw()
        for generator, state in zip(generators, callers, strict=True):
            generator.set_state(state)
