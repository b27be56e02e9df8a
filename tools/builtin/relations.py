"""Trains the `PairPrior` on labels alone."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from rich.progress import track
from torch import Tensor, nn
from torch.nn.utils import parametrize

from mmsgg.inference.words import english
from mmsgg.inference.words.predicates import STYLES, listed
from mmsgg.inference.words.text import embed
from mmsgg.models.accelerate.precision import fast_mode
from mmsgg.models.layout.prior import NAME_DIMS, PairPrior

from .labels import Habit, Source, Things

BATCH, LR, WEIGHT_DECAY = 384, 4e-3, 0.3
NEGATIVES = 2  # Unrelated pairs drawn for each related one.
SWAP = 0.15  # How often a name gives way to one like it.
BLIND = 0.3  # How often the second network does not see a name.
NOISE, JITTER = 0.01, 0.05  # On the names' embeddings, and on boxes as a share of their size.
MIRROR = 0.5
TOLD = 0.85  # How often the networks are told whose label they see.
# Whose habits each network follows in each style. The model's labels show best how boxes lie.
BLENDS = {
    "plain": ({Habit.CROWD: 0.3, Habit.MODEL: 0.7}, {Habit.MODEL: 1.0}),
    "vrd": ({Habit.VRD: 1.0}, {Habit.VRD: 1.0}),
    "vg150": ({Habit.CROWD: 1.0}, {Habit.CROWD: 0.5, Habit.MODEL: 0.5}),
}
UNLISTED = -3.0  # Added to the logit of a predicate that a source's labels lack.
# A predicate's probability is multiplied by (common / share) to a power, for a share of the labels
# from rare to common. The powers are for actions and for other predicates.
BOOST_POWERS = {"plain": (0.2, 0.0), "vrd": (0.6, 0.3), "vg150": (0.6, 0.3)}
RARE, COMMON = 1e-3, 0.02
# HICO-DET's images were searched for by verb, so its people do more than people usually do.
SEARCHED_FOR = -0.7


class Examples:
    """All sources' labels as tensors."""

    def __init__(self, sources: Sequence[Source], things: Things, learnt: Sequence[str]) -> None:
        used = {name for source in sources for s, _, o in source.triplets for name in (s, o)}
        used.update(*things.alike.values(), *(source.names for source in sources))
        self.names = sorted(used)
        self.embedded = torch.tensor(embed(tuple(self.names)))
        ids = {name: i for i, name in enumerate(self.names)}
        column = {english.key(name): i for i, name in enumerate(learnt)}
        alike = [[ids[each] for each in things.alike.get(name, [name])] for name in self.names]
        self.alike = torch.tensor([np.resize(each, 120).tolist() for each in alike])
        self.listed = torch.zeros(len(sources), len(learnt), dtype=torch.bool)
        self.lateral = torch.tensor(["left" in name or "right" in name for name in learnt])
        self.habits = torch.tensor([source.habit for source in sources])
        self.odds = torch.zeros(len(sources))
        triplets, related, unrelated, labels = [], [], [], list[int]()
        for index, source in enumerate(sources):
            rows = [
                (index, ids[s], ids[o], column[english.key(p)], count)
                for (s, p, o), count in source.triplets.items()
                if english.key(p) in column
            ]
            table = torch.tensor(rows, dtype=torch.float64)
            self.listed[index, table[:, 3].long()] = True
            triplets.append((table[:, :4].long(), source.weights[0], table[:, 4]))
            if source.related:
                first = len(labels)
                pairs = [
                    (index, first + s, first + o, column[english.key(p)])
                    for s, o, p in source.related
                    if english.key(p) in column
                ]
                others = torch.from_numpy(np.concatenate(source.unrelated)) + first
                related.append((torch.tensor(pairs), source.weights[1], torch.ones(len(pairs))))
                others = F.pad(others, (1, 0), value=index)
                unrelated.append((others, source.weights[1], torch.ones(len(others))))
                self.odds[index] = np.log(len({pair[1:3] for pair in pairs}) / len(others))
                labels += [ids[name] for name in source.names]
        self.triplets, self.related, self.unrelated = map(_Urn, (triplets, related, unrelated))
        self.labels = torch.tensor(labels)
        self.boxes = torch.cat([boxes for source in sources for boxes in source.boxes])


class _Urn:
    """Draws rows from several tables, each given with its share and its rows' weights."""

    def __init__(self, tables: list[tuple[Tensor, float, Tensor]]) -> None:
        self.rows = torch.cat([rows for rows, _, _ in tables])
        self.shares = torch.cat([share * w.double() / w.sum() for _, share, w in tables])
        self.shares /= self.shares.sum()
        self.ends = self.shares.cumsum(0)

    def draw(self, count: int) -> Tensor:
        places = torch.rand(count, dtype=torch.float64) * self.ends[-1]
        return self.rows[torch.searchsorted(self.ends, places)]


class _SharedParts(nn.Module):
    """Makes each predicate's output weights a sum over its parts, so that the rare "sleep on"
    learns from "lie on" and "on"."""

    def __init__(self, learnt: Sequence[str], dims: int) -> None:
        super().__init__()
        keys = [english.key(name) for name in learnt]
        parts = [{english.usual(k), english.implied(k) or english.usual(k)} for k in keys] + [set()]
        known = sorted(set().union(*parts))
        self.has = torch.tensor([[float(part in own) for part in known] for own in parts])
        self.parts = nn.Parameter(torch.zeros(len(known), dims))

    def forward(self, weight: Tensor) -> Tensor:
        return weight / 2 + self.has @ self.parts / 2


def train_prior(prior: PairPrior, sources: Sequence[Source], things: Things, steps: int) -> None:
    """The first of the `sources` is VRD, and the second has the densest labels of photographs."""
    learnt = listed(prior.learnt)
    examples = Examples(sources, things, learnt)
    prior.requires_grad_().centre.copy_(examples.embedded.mean(0))
    rivals = examples.listed[[source.exclusive for source in sources]].any(0)
    prior.rivals.copy_(torch.where(rivals, 0, -30))
    outputs = prior.words.output, prior.places.output
    for layer in outputs:
        parametrize.register_parametrization(
            layer, "weight", _SharedParts(learnt, layer.in_features)
        )
    habits = _fit(prior, examples, steps)
    for layer in outputs:
        parametrize.remove_parametrizations(layer, "weight")
    prior.requires_grad_(False).share.fill_(1)
    for column, style in enumerate(STYLES):
        for row, blend in enumerate(BLENDS[style]):
            prior.styles[row, column] = sum(share * habits[k, row] for k, share in blend.items())
        prior.boosts[column] = _boosts(prior, examples, style)


def _fit(prior: PairPrior, examples: Examples, steps: int) -> Tensor:
    """Returns what each habit adds to each network's first layer, as [habits, 2, hidden_dims]."""
    habits = nn.Embedding(len(Habit), prior.styles[:, 0].numel(), padding_idx=Habit.NONE)
    nn.init.zeros_(habits.weight)
    weights = [*prior.parameters(), habits.weight]
    optimiser = torch.optim.AdamW(weights, LR, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LR, steps + 1, pct_start=0.1)
    count = len(examples.embedded)
    noise = NOISE * torch.randn(8 * count, examples.embedded.shape[1])  # Drawing it is slow.
    for start in track(torch.randint(7 * count, (steps,)), "Training"):
        with parametrize.cached(), fast_mode("cpu"):
            parts = prior, prior.named(examples.embedded + noise[start : start + count]), habits
            loss = _words_loss(*parts, examples) + _places_loss(*parts, examples)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        schedule.step()
    return habits.weight.detach().view(len(Habit), 2, -1)


def _boosts(prior: PairPrior, examples: Examples, style: str) -> Tensor:
    """One row of the prior's `boosts`."""
    learnt, rows = listed(prior.learnt), examples.triplets.rows
    actions = torch.tensor([english.kind(english.key(name)) == "action" for name in learnt])
    weights = examples.triplets.shares * ((rows[:, 0] == 0) | (style != "vrd"))
    shares = rows[:, 3].bincount(weights / weights.sum(), len(learnt))
    rarity = (COMMON / shares.clamp(RARE, COMMON)).log()
    boosts = torch.where(actions, *BOOST_POWERS[style]) * rarity
    # Related pairs were drawn often.
    odds = examples.odds[0 if style == "vrd" else 1] + np.log(NEGATIVES)
    return torch.cat([boosts.where(prior.rivals == 0, SEARCHED_FOR), odds[None]])


def _varied(names: Tensor, sources: Tensor, examples: Examples) -> tuple[Tensor, Tensor]:
    """The ids [K, 2] of K pairs' names with some swapped, and the `Habit` [K] to learn each in."""
    whose = examples.habits[sources].where(torch.rand(len(sources)) < TOLD, Habit.NONE)
    alike = examples.alike[names, torch.randint(examples.alike.shape[1], names.shape)]
    swapped = (torch.rand(names.shape) < SWAP) & (whose != Habit.VRD)[:, None]
    return alike.where(swapped, names), whose


def _loss(logits: Tensor, rows: Tensor, examples: Examples) -> Tensor:
    """The first of `logits` belong to the related `rows`, and the rest to unrelated pairs."""
    related = torch.arange(len(logits)) < len(rows)
    which = logits[: len(rows), :-1] + UNLISTED * ~examples.listed[rows[:, 0]]
    any_ = F.binary_cross_entropy_with_logits(logits[:, -1], related.float(), reduction="sum")
    return F.cross_entropy(which, rows[:, 3]) + any_ / len(rows)


def _words_loss(prior: PairPrior, named: Tensor, habits: nn.Module, examples: Examples) -> Tensor:
    """Tells real pairs of names from shuffled ones, and learns their predicates."""
    rows = examples.triplets.draw(BATCH)
    names, whose = _varied(rows[:, 1:3], rows[:, 0], examples)
    shuffled = torch.stack([names[:, 0], names[:, 1].roll(1)], 1)
    # Some names are drawn evenly, so that a name that labels seldom use is seldom related.
    anyone = torch.randint(len(named), shuffled.shape)
    shuffled = anyone.where(torch.rand(shuffled.shape) < 0.25, shuffled)
    subjects, objects = F.embedding(torch.cat([names, shuffled]), named).unbind(1)
    style = habits(whose.repeat(2)).chunk(2, 1)[0]
    return _loss(prior.by_words(subjects, objects, style), rows, examples)


def _places_loss(prior: PairPrior, named: Tensor, habits: nn.Module, examples: Examples) -> Tensor:
    rows, others = examples.related.draw(BATCH), examples.unrelated.draw(NEGATIVES * BATCH)
    # A detector also finds one thing twice, and the two are not related.
    twins = len(others) // 32
    others[:twins, 2] = others[:twins, 1]
    sources, entities = torch.cat([rows[:, :3], others]).split([1, 2], 1)
    names, whose = _varied(examples.labels[entities], sources[:, 0], examples)
    boxes = examples.boxes[entities]
    boxes = boxes + JITTER * torch.randn_like(boxes) * boxes[..., 2:].repeat(1, 1, 2)
    mirrored = torch.rand(len(boxes)) < MIRROR
    mirrored[: len(rows)] &= ~examples.lateral[rows[:, 3]]
    boxes[mirrored, :, 0] *= -1  # Only differences of positions are read.
    ends, style = F.embedding(names, named), habits(whose).chunk(2, 1)
    with torch.no_grad():
        logits = prior.by_words(ends[:, 0], ends[:, 1], style[0])
    blind = BLIND * (whose != Habit.VRD)[:, None, None]
    seen = ends[..., :NAME_DIMS] * (torch.rand(len(ends), 2, 1) > blind)
    logits = prior.by_places(seen[:, 0], seen[:, 1], style[1], logits, boxes[:, 0], boxes[:, 1])
    return _loss(logits, rows, examples)
