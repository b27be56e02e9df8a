"""Trains a `LayoutHead`'s layout on labels alone, before any picture is read."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmengine.dist import broadcast, is_main_process
from mmengine.hooks import Hook
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.graph import SceneGraph, Vocabulary
from mmsgg.models.layout.head import Layout, LayoutHead
from mmsgg.registry import HOOKS
from mmsgg.upstream.random_state import random_state_kept

BATCH = 512
MIN_STEPS = 300  # So that a handful of images is learnt too.
SMOKE_STEPS = 10


@HOOKS.register_module()
class LayoutHook(Hook):
    """Fits the layout to the training dataset's labels, its `extra_labels` among them.

    Args:
        epochs: over all ordered pairs of entities, within `max_steps` batches.
    """

    priority = "ABOVE_NORMAL"

    def __init__(
        self,
        epochs: int = 20,
        max_steps: int = 20_000,
        lr: float = 5e-3,
        weight_decay: float = 0.2,
    ) -> None:
        if max_steps < SMOKE_STEPS:
            raise InputError(f"LayoutHook: max_steps must be at least {SMOKE_STEPS}")
        self.epochs, self.max_steps = epochs, max_steps
        self.lr, self.weight_decay = lr, weight_decay

    def before_train(self, runner: Any) -> None:
        model = getattr(runner.model, "module", runner.model)
        if not isinstance(model.relation_head, LayoutHead):
            raise InputError("LayoutHook needs a LayoutHead as model.relation_head")
        if runner.iter or model.retraining:  # The loaded weights hold a fitted layout.
            return
        layout = model.relation_head.layout
        data = runner.train_dataloader.dataset
        parts = data.annotations, *data.extra_labels
        graphs = (part.graph(index, masks=False) for part in parts for index in range(len(part)))
        pairs = LabelledPairs(graphs, data.vocabulary)
        if is_main_process():
            steps = min(max(self.epochs * len(pairs) // BATCH, MIN_STEPS), self.max_steps)
            steps = SMOKE_STEPS if runner.cfg.get("smoke") else steps
            runner.logger.info(f"Fitting the layout to {len(pairs):,} pairs, in {steps:,} steps")
            with random_state_kept():
                layout.load_state_dict(self._fitted(layout, pairs, steps).state_dict())
        for weight in layout.parameters():
            broadcast(weight.data)

    def _fitted(self, layout: Layout, pairs: "LabelledPairs", steps: int) -> Layout:
        """A copy is trained, on the CPU, since the model's own may be frozen or wrapped."""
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


class LabelledPairs:
    """All ordered pairs of distinct entities within each image. They are numbered, not stored."""

    def __init__(self, graphs: Iterable[SceneGraph], vocabulary: Vocabulary) -> None:
        classes = {name: i for i, name in enumerate(vocabulary.entities)}
        predicates = {name: i for i, name in enumerate(vocabulary.predicates)}
        labels, boxes, sizes, true, total = [], [], [], [], 0
        for graph in graphs:
            known = [i for i, entity in enumerate(graph.entities) if entity.label in classes]
            if len(known) < 2:
                continue
            at, others = {old: new for new, old in enumerate(known)}, len(known) - 1
            corners = np.array([graph.entities[i].bbox for i in known], np.float32)
            # Labels need not state a picture's size, and the layout reads only ratios.
            boxes.append(corners / np.tile(corners[:, 2:].max(0).clip(min=1e-6), 2))
            labels += [classes[graph.entities[i].label] for i in known]
            for r in graph.relations:
                s, o = at.get(r.subject), at.get(r.object)
                if s is not None and o is not None and s != o and r.predicate in predicates:
                    pair = total + s * others + o - (o > s)
                    true.append(pair * len(predicates) + predicates[r.predicate])
            sizes.append(len(known))
            total += len(known) * others
        if not true:
            raise InputError("the training labels have no relation between two entities")
        self.labels, self.sizes = torch.tensor(labels), torch.tensor(sizes)
        self.boxes = bbox_xyxy_to_cxcywh(torch.from_numpy(np.concatenate(boxes)))
        self.first_entity = self.sizes.cumsum(0) - self.sizes
        self.first_pair = F.pad((self.sizes * (self.sizes - 1)).cumsum(0), (1, 0))
        self.true, self.num_predicates = torch.tensor(true).unique(), len(predicates)

    def __len__(self) -> int:
        return int(self.first_pair[-1])

    def draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """`rows` of random pairs."""
        return self.rows(torch.randint(len(self), (count,)))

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
