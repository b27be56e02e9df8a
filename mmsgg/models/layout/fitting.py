"""The part of a `LayoutHead` that learns from labels alone, before any image is read."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.graph import SceneGraph, Vocabulary
from mmsgg.models.layers.geometry import GEOMETRY_DIMS, pair_geometry
from mmsgg.models.structures import TrainingStart
from mmsgg.registry import HOOKS

INITIAL_PROBABILITY = 0.0025
LABEL_DIMS = 64
BATCH = 512
MIN_STEPS = 300  # So that a handful of images is learnt too.
SMOKE_STEPS = 10
FOLDS = 5
ENOUGH_PAIRS = 5000  # Held-out pairs, after which no further fold is fitted.
NOISE = 0.5  # A loss's relative error, times the square root of the held-out relations.
MOVES = 0.0, 0.25, 0.5, 1.0
SHARES = 0.0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1.0

#: Another model's probabilities [K, P] for pairs' labels and boxes, with NaN where it has none.
Guess = Callable[[Tensor, Tensor], Tensor]


class Layout(nn.Module):
    """Predicates from two labels and how their boxes lie to each other."""

    def __init__(self, num_classes: int, num_predicates: int, hidden_dims: int) -> None:
        super().__init__()
        self.labels = nn.Embedding(num_classes, LABEL_DIMS)
        self.hidden = nn.Sequential(
            nn.Linear(2 * LABEL_DIMS + GEOMETRY_DIMS, hidden_dims),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(hidden_dims, hidden_dims),
            nn.ReLU(),
        )
        self.output = nn.Linear(hidden_dims, num_predicates)
        nn.init.normal_(self.labels.weight, std=0.5)
        nn.init.constant_(self.output.bias, bias_init_with_prob(INITIAL_PROBABILITY))

    def forward(self, labels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Features [K, H] and logits [K, P] for K pairs' `labels` [K, 2] and `boxes` [K, 2, 4]."""
        geometry = pair_geometry(boxes[:, 0], boxes[:, 1])
        hidden = self.hidden(torch.cat([self.labels(labels).flatten(1), geometry], 1))
        return hidden, self.output(hidden)


@dataclass
class Fitting:
    """How a layout is fitted: for `epochs` over all ordered pairs, within `max_steps` batches."""

    epochs: int = 20
    max_steps: int = 20_000
    lr: float = 5e-3
    weight_decay: float = 0.2

    def fit(
        self, layout: Layout, dataset: Any, start: TrainingStart, guess: Guess | None
    ) -> float | None:
        """Fits `layout` to the dataset's labels, its `extra_labels` among them.

        A few labels must not undo what a model knew. So cross-validation decides how far a trained
        layout moves towards the fitted one, and what share to give `guess`, which is returned.
        """
        pairs = LabelledPairs(_graphs(dataset), dataset.vocabulary)
        if not len(pairs.true):
            raise InputError("the training labels have no relation between two entities")
        print_log(f"Fitting the layout to {len(pairs):,} pairs", "current")
        move, share = 1.0, None
        if (start.trained or guess) and not start.smoke:
            move, share = self._cross_validate(layout, dataset, start.trained, guess)
        layout.load_state_dict(_moved(layout, self._fitted(layout, pairs, start.smoke), move))
        return share

    def _cross_validate(
        self, layout: Layout, dataset: Any, trained: bool, guess: Guess | None
    ) -> tuple[float, float | None]:
        """The most cautious move and share that fit held-out labels about as well as any."""
        moves, shares = MOVES if trained else MOVES[-1:], SHARES if guess else SHARES[:1]
        losses, count, trial = (
            torch.zeros(len(moves), len(shares)),
            0,
            deepcopy(layout).cpu().eval(),
        )
        true = 0
        for fold in range(FOLDS):
            own = dataset.annotations
            held_out = (own.graph(i, masks=False) for i in range(fold, len(own), FOLDS))
            test = LabelledPairs(held_out, dataset.vocabulary)
            train = LabelledPairs(_graphs(dataset, without=fold), dataset.vocabulary)
            if not (len(test) and len(train.true)):
                continue
            fitted, rows = self._fitted(layout, train), test.sample(2 * ENOUGH_PAIRS)
            true += int(rows[2].sum())
            guessed = guess(*rows[:2]) if guess else torch.full_like(rows[2], torch.nan)
            for row, move in enumerate(moves):
                trial.load_state_dict(_moved(layout, fitted, move))
                with torch.no_grad():
                    learnt = trial(*rows[:2])[1].sigmoid()
                other = guessed.where(guessed.isfinite(), learnt)
                for column, share in enumerate(shares):
                    mixed = learnt.lerp(other, share).clamp(1e-6, 1 - 1e-6)
                    losses[row, column] += F.binary_cross_entropy(mixed, rows[2], reduction="sum")
            if (count := count + len(test)) >= ENOUGH_PAIRS:
                break
        if not count:
            return 1.0, None
        good = losses <= losses.min() * (1 + NOISE / max(true, 1) ** 0.5)
        column = int(good.any(0).nonzero().max())
        row = int(good[:, column].nonzero().min())
        if guess:
            print_log(f"The built-in model keeps a share of {shares[column]:.0%}", "current")
        return moves[row], shares[column] if guess else None

    def _fitted(self, layout: Layout, pairs: "LabelledPairs", smoke: bool = False) -> Layout:
        """A copy is trained, on the CPU, since the model's own may be frozen or wrapped."""
        steps = min(max(self.epochs * len(pairs) // BATCH, MIN_STEPS), self.max_steps)
        steps = SMOKE_STEPS if smoke else steps
        layout = deepcopy(layout).cpu().requires_grad_().train()
        optimiser = torch.optim.AdamW(
            layout.parameters(), self.lr, weight_decay=self.weight_decay, fused=True
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, self.lr, steps + 1, pct_start=0.1)
        for _ in range(steps):
            labels, boxes, targets = pairs.draw(BATCH)
            _, logits = layout(labels, boxes)
            loss = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / BATCH
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        return layout


def _graphs(dataset: Any, without: int | None = None) -> Iterator[SceneGraph]:
    """The dataset's own graphs but for one fold, and then its extra labels."""
    own = dataset.annotations
    kept = (own.graph(i, masks=False) for i in range(len(own)) if i % FOLDS != without)
    extra = (part.graph(i, masks=False) for part in dataset.extra_labels for i in range(len(part)))
    return chain(kept, extra)


def _moved(start: Layout, end: Layout, move: float) -> dict[str, Tensor]:
    """The weights that lie the fraction `move` of the way from one layout's to another's."""
    ends = end.state_dict()
    return {
        name: weight.cpu().lerp(ends[name], move) for name, weight in start.state_dict().items()
    }


@HOOKS.register_module()
class LayoutHook(Hook):
    """Gives a `LayoutHead` the settings of its `Fitting`."""

    def __init__(self, **settings: Any) -> None:
        self.fitting = Fitting(**settings)
        if self.fitting.max_steps < SMOKE_STEPS:
            raise InputError(f"LayoutHook: max_steps must be at least {SMOKE_STEPS}")

    def before_run(self, runner: Any) -> None:
        head = getattr(runner.model, "module", runner.model).relation_head
        if not hasattr(head, "fitting"):
            raise InputError("LayoutHook needs a LayoutHead as model.relation_head")
        head.fitting = self.fitting


class LabelledPairs:
    """All ordered pairs of distinct entities within each image. They are numbered, not stored."""

    def __init__(self, graphs: Iterable[SceneGraph], vocabulary: Vocabulary) -> None:
        classes = {name: i for i, name in enumerate(vocabulary.entities)}
        predicates = {name: i for i, name in enumerate(vocabulary.predicates)}
        labels, boxes, sizes, true, total = [], [np.zeros((0, 4), np.float32)], [], [], 0
        for graph in graphs:
            known = [i for i, entity in enumerate(graph.entities) if entity.label in classes]
            if len(known) < 2:
                continue
            at, others = {old: new for new, old in enumerate(known)}, len(known) - 1
            corners = np.array([graph.entities[i].bbox for i in known], np.float32)
            # Labels need not state an image's size, and the layout reads only ratios.
            boxes.append(corners / np.tile(corners[:, 2:].max(0).clip(min=1e-6), 2))
            labels += [classes[graph.entities[i].label] for i in known]
            for r in graph.relations:
                s, o = at.get(r.subject), at.get(r.object)
                if s is not None and o is not None and s != o and r.predicate in predicates:
                    pair = total + s * others + o - (o > s)
                    true.append(pair * len(predicates) + predicates[r.predicate])
            sizes.append(len(known))
            total += len(known) * others
        self.labels, self.sizes = torch.tensor(labels).long(), torch.tensor(sizes).long()
        self.boxes = bbox_xyxy_to_cxcywh(torch.from_numpy(np.concatenate(boxes)))
        self.first_entity = self.sizes.cumsum(0) - self.sizes
        self.first_pair = F.pad((self.sizes * (self.sizes - 1)).cumsum(0), (1, 0))
        self.true, self.num_predicates = (
            torch.tensor(true, dtype=torch.long).unique(),
            len(predicates),
        )

    def __len__(self) -> int:
        return int(self.first_pair[-1])

    def draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """`rows` of random pairs."""
        return self.rows(torch.randint(len(self), (count,)))

    def sample(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """`rows` of all pairs, or of `count` evenly spaced ones if there are more."""
        return self.rows(torch.arange(0, len(self), -(-len(self) // count)))

    def rows(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The labels [K, 2], centre-size boxes [K, 2, 4] and targets [K, P] of K pairs."""
        image = torch.searchsorted(self.first_pair, numbers, right=True) - 1
        within, others = numbers - self.first_pair[image], self.sizes[image] - 1
        subject, rest = within // others, within % others
        ends = torch.stack([subject, rest + (rest >= subject)], 1) + self.first_entity[image, None]
        # A pair's true entries lie side by side, so two searches find them all.
        bounds = torch.stack([numbers, numbers + 1]) * self.num_predicates
        first, last = torch.searchsorted(self.true, bounds)
        row = torch.repeat_interleave(last - first)
        entry = torch.arange(len(row)) + (last - (last - first).cumsum(0))[row]
        targets = torch.zeros(len(numbers), self.num_predicates)
        targets[row, self.true[entry] % self.num_predicates] = 1
        return self.labels[ends], self.boxes[ends], targets
