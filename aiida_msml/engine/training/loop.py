"""Training a model, from a dataset to its file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from aiida_msml.engine.arrays import Array, Backend, Ints
from aiida_msml.engine.checkpoints import State, pack, unpack
from aiida_msml.engine.devices import check_device
from aiida_msml.engine.errors import DivergedError
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import activations
from aiida_msml.engine.potentials.learned.network import Activation
from aiida_msml.engine.records.frames import EXTRAS, Extra, Frames
from aiida_msml.engine.records.model import Model, ModelCard, Quantity, Weights, read_model, write_model
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.checks import check_trainable, labelled_frames, split_dataset
from aiida_msml.engine.training.data import Examples, centre, descriptor_means, make_examples
from aiida_msml.engine.training.heads import (
    FINAL_PENALTY,
    complex_steps,
    with_imaginary_outputs,
    without_imaginary_outputs,
)
from aiida_msml.engine.training.initial import make_card, random_layers, reexpress
from aiida_msml.engine.training.loss import LOSSES
from aiida_msml.engine.training.objective import Layers, Objective
from aiida_msml.engine.training.optimiser import Optimiser
from aiida_msml.engine.training.schedules import Schedule, make_schedule
from aiida_msml.engine.units import HARTREE

CHECKPOINT = "training"
HISTORY_LENGTH = 50
PROGRESS_INTERVAL = 50
# A loss this many times the first one has diverged, though a bounded step keeps it finite.
DIVERGENCE_FACTOR = 1e6


@dataclass(frozen=True)
class Descent:
    """How the training of one quantity's networks went."""

    steps: int
    stopped_by: str  # the setting that ended it: "steps" or "final_rate"; or "validation"
    history: list[dict[str, float]]  # step, rate, training_loss and validation_loss


@dataclass(frozen=True)
class TrainingResult(Descent):
    """As a `Descent`, it is that of the energies."""

    model: Model
    validation: list[Frames]  # the held-out frames, with their reference labels
    extras: dict[Extra, Descent]


def train(
    dataset: list[Frames], settings: TrainingSettings, runtime: Runtime, output: Path, start: Path | None = None
) -> TrainingResult:
    """Write a model to `output`, starting from random weights or from the function in `start`."""
    result = fit(dataset, settings, runtime, None if start is None else read_model(start))
    write_model(output, result.model)
    return result


def fit(
    dataset: list[Frames], settings: TrainingSettings, runtime: Runtime, start: Model | None = None
) -> TrainingResult:
    check_trainable(dataset, settings, start.card if start else None)
    dataset = labelled_frames(dataset)
    card = make_card(dataset, settings, start)
    unit = HARTREE if settings.energy_unit == "hartree" else 1.0
    training_frames, validation_frames = split_dataset(dataset, settings.validation_fraction)
    sides = [make_examples(frames, card, unit) for frames in (training_frames, validation_frames)]
    means = descriptor_means(sides[0], card) * settings.standardise
    centre([*sides[0], *sides[1]], means)
    quantities: list[Quantity] = ["energies", *card.extras]
    layers: dict[Quantity, Weights] = {}
    descents: dict[Quantity, Descent] = {}
    for turn, quantity in enumerate(quantities):
        factor = 1.0 if quantity == "oscillator_strengths" else unit
        # An extra's random numbers are its own, so that it does not matter what else is learned.
        random = np.random.default_rng([settings.seed, EXTRAS.index(quantity) + 1] if turn else settings.seed)
        if warm := _warm_layers(start, card, quantity):
            first = [reexpress(network, mean, 1 / factor) for network, mean in zip(warm, means, strict=True)]
        else:
            first = [random_layers(card, settings.standardise, random, quantity) for _ in means]
        before = sum(descent.steps for descent in descents.values())
        after = (len(card.extras) - turn) * min(settings.steps, settings.extras_steps)
        own_runtime = replace(runtime, progress=partial(_progress, runtime, before, after))
        final, descents[quantity] = _learn(quantity, first, sides, card, random, settings, own_runtime)
        layers[quantity] = [reexpress(network, -mean, factor) for network, mean in zip(final, means, strict=True)]
    model = Model(card, layers["energies"], {extra: layers[extra] for extra in card.extras})
    extras = {extra: descents[extra] for extra in card.extras}
    return TrainingResult(**vars(descents["energies"]), model=model, validation=validation_frames, extras=extras)


def _progress(runtime: Runtime, before: int, after: int, done: int, total: int) -> None:
    runtime.progress(before + done, before + total + after)


def _warm_layers(start: Model | None, card: ModelCard, quantity: Quantity) -> Weights | None:
    """An extra that the starting model lacks, or has for other states, starts from random weights."""
    if start and (quantity == "energies" or (quantity in start.card.extras and start.card.states == card.states)):
        return start.layers_for(quantity)
    return None


def _learn(
    quantity: Quantity,
    first: Weights,
    sides: list[list[Examples]],
    card: ModelCard,
    random: np.random.Generator,
    settings: TrainingSettings,
    runtime: Runtime,
) -> tuple[Weights, Descent]:
    backend, activation = _backend(runtime.device, settings.network.activation)
    if quantity != "energies":
        settings = settings.changed(steps=min(settings.steps, settings.extras_steps))
        sides = [[own for group in side if len(own := group.having(quantity))] for side in sides]
    outputs, size = card.outputs_for(quantity), card.matrix_size(quantity)
    training, validation = (
        Objective(side, LOSSES[quantity](settings.loss, side), outputs, backend, activation, card if size else None)
        for side in sides
    )
    if size:
        first = with_imaginary_outputs(first, size, random)
    layers = [[backend.put(matrix.astype(np.float32)) for matrix in network] for network in first]
    schedule = make_schedule(settings, training.n_frames)
    batches = _batches(training.n_frames, settings.batch_size, random)
    name = CHECKPOINT if quantity == "energies" else f"{CHECKPOINT}-{quantity}"
    # Overflow is not warned of, because the loss reports it.
    with threadpool_limits(runtime.cores), np.errstate(all="ignore"):
        final, history = _descend(name, layers, training, validation, batches, schedule, settings, runtime, backend)
    thinned = history[:: -math.ceil(len(history) / HISTORY_LENGTH)][::-1]
    final = without_imaginary_outputs(final, size) if size else final
    return final, Descent(schedule.last_step, schedule.stopped_by, thinned)


def _backend(device: str, activation: str) -> tuple[Backend, Activation]:
    if device == "cpu":
        return Backend(), partial(activations.activate, activation)
    check_device(device)
    from aiida_msml.engine.potentials.learned import torch_backend

    return torch_backend.TorchBackend(device), partial(torch_backend.activate, activation)


def _batches(n_frames: int, size: int, random: np.random.Generator) -> Iterator[Ints]:
    """Full batches from one shuffle after another: a short last batch would give a noisy step."""
    waiting = np.empty(0, np.int64)
    while True:
        if len(waiting) < size:
            waiting = np.concatenate([waiting, random.permutation(n_frames)])
        yield waiting[:size]
        waiting = waiting[size:]


def _descend(
    checkpoint: str,
    layers: Layers,
    training: Objective,
    validation: Objective,
    batches: Iterator[Ints],
    schedule: Schedule,
    settings: TrainingSettings,
    runtime: Runtime,
    backend: Backend,
) -> tuple[Weights, list[dict[str, float]]]:
    def trained(matrices: Layers) -> list[Array]:
        """A warm start may bring elements that have no frames. Their weights must not decay."""
        return [matrix for element in training.elements for matrix in matrices[element]]

    def state() -> State:
        parts = {"optimiser": optimiser.state(), "schedule": schedule.state()}
        return pack({"loop": [layers, kept, history, recent, step], **parts}, backend)

    ceiling = DIVERGENCE_FACTOR * (1 + validation.value(layers))
    saved = unpack(found, backend) if (found := runtime.checkpoints.load(checkpoint)) else None
    start: Any = saved["loop"] if saved else (layers, [], [], [], 0)
    layers, kept, history, recent, step = start
    optimiser = Optimiser(trained(layers), settings.optimiser, backend.xp)
    if saved:
        optimiser.restore(saved["optimiser"])
        schedule.restore(saved["schedule"])
    batches = islice(batches, step, None)
    real_after = complex_steps(settings.steps) if training.diabatic else 0
    while step < schedule.last_step:
        step += 1
        rate = schedule.rate(step)
        penalty = FINAL_PENALTY * step / real_after if step <= real_after else 0.0
        loss, gradients = training.value_and_gradient(layers, next(batches), penalty)
        recent.append(_unless_diverged(loss, ceiling, step))
        optimiser.step(trained(gradients), rate)
        if step % schedule.interval == 0 or step == schedule.last_step:
            held_out = _unless_diverged(validation.value(layers), ceiling, step)
            mean, recent = sum(recent) / len(recent), []
            history.append({"step": step, "rate": rate, "training_loss": mean, "validation_loss": held_out})
            # Validation takes a matrix's real part, which is not yet the model while there is a penalty.
            if not penalty and (schedule.check(step, held_out) or not schedule.keeps_best):
                kept = [[1 * matrix for matrix in network] for network in layers]
        if step % PROGRESS_INTERVAL == 0 or step == schedule.last_step:
            runtime.progress(step, schedule.last_step)
        if step < schedule.last_step:
            runtime.checkpoints.offer(checkpoint, state)
        elif settings.extras:  # a job that stops during a later quantity must find this one finished
            runtime.checkpoints.save(checkpoint, state())
    return [[backend.get(matrix) for matrix in network] for network in kept], history


def _unless_diverged(loss: float, ceiling: float, step: int) -> float:
    if not loss < ceiling:
        raise DivergedError(f"Training diverged at step {step}: lower `optimiser.rate`, or check the labels.")
    return loss
