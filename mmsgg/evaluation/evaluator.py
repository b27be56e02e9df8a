"""The one evaluator behind validation, `mmsgg test` and `mmsgg evaluate`."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmsgg.errors import InputError
from mmsgg.evaluation import analyses, bootstrap, groups
from mmsgg.evaluation.arrays import Labels
from mmsgg.evaluation.average_precision import judge_candidates
from mmsgg.evaluation.entity_ap import EntityAp
from mmsgg.evaluation.groups import Triplet
from mmsgg.evaluation.matches import ImageMatch, Matches
from mmsgg.evaluation.matching import Scene, first_hits
from mmsgg.evaluation.panoptic import judge_segments, panoptic_quality
from mmsgg.evaluation.protocols import KS, MIN_IOU, TASKS, Protocol, find_protocol
from mmsgg.evaluation.scores import RelationScores
from mmsgg.graph import SceneGraph, Vocabulary

# One image's matches, one per protocol.
Record = tuple[ImageMatch, ...]
DEFAULT_RESAMPLES = 1000
CUT = (
    "the graph was cut for reading, and its recall is far below the model's. Score the model with "
    "`mmsgg evaluate GT --model M`, or predict with --top-k 1000"
)


@dataclass(frozen=True)
class Options:
    """What to compute. Everything beyond the protocols' own scores is off unless asked for."""

    protocol: str | Sequence[str] = "vg"
    # The task of records that state none, by default "sgdet". A record may not contradict it.
    task: str | None = None
    phrase: bool = False
    entity_ap: bool = False
    panoptic_quality: bool = False
    analyses: bool = False
    misses: bool = False
    # The number of resamples behind the 95% intervals, or 0 for no intervals.
    bootstrap: int = 0
    # Scores graphs that were cut for reading, which are otherwise refused.
    allow_cut: bool = False

    def __post_init__(self) -> None:
        if not self.protocols:
            raise InputError("name at least one protocol")
        if self.task not in (None, *TASKS):
            raise InputError(f"unknown task {self.task!r}; choose from {', '.join(TASKS)}")
        if not 0 <= self.bootstrap <= bootstrap.MAX_RESAMPLES:
            raise InputError(f"bootstrap takes 0 to {bootstrap.MAX_RESAMPLES} resamples")
        if self.phrase and all(p.one_mask_per_object for p in self.protocols):
            raise InputError("psg-strict defines no phrase detection; psg does")

    @property
    def protocols(self) -> list[Protocol]:
        names = [self.protocol] if isinstance(self.protocol, str) else self.protocol
        return [find_protocol(name) for name in dict.fromkeys(names)]


class Evaluator:
    """Matches images one at a time, and turns the small records that this gives into a result.

    `seen` holds the training triplets and defines zero-shot recall. If it maps them to counts,
    it also defines the frequency groups. `unseen`, a published list, overrides it for zero-shot.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options | None = None,
        seen: Collection[Triplet] | None = None,
        unseen: Collection[Triplet] | None = None,
    ) -> None:
        self.vocabulary, self.options = vocabulary, options or Options()
        self.seen, self.unseen = seen, unseen
        self.protocols = self.options.protocols
        self.labels = Labels(vocabulary)
        self._entity_ap = EntityAp()

    def match(self, truth: SceneGraph, prediction: SceneGraph) -> Record:
        """One image's record. A faulty prediction raises InputError."""
        options = self.options
        if prediction.cut and not options.allow_cut:
            raise InputError(f"{CUT}; --allow-cut scores the graphs as they are")
        task = prediction.task or options.task or TASKS[0]
        if options.task not in (None, task):
            raise InputError(f"it was predicted as {task}, and cannot count as {options.task}")
        record = tuple(
            self._match(
                truth.key, task, Scene(truth, prediction, self.labels, protocol, options.misses)
            )
            for protocol in self.protocols
        )
        # PQ is the same under every protocol, so only the first carries it.
        if self.options.panoptic_quality:
            record[0].parts["segments"] = judge_segments(truth, prediction, self.labels)
        return record

    def result(self, records: Sequence[Record], baseline: Sequence[Record] = ()) -> dict[str, Any]:
        """The first protocol's result, with each other one's under its name.

        `baseline` holds another model's records of the same images, for a paired comparison.
        """
        if not records:
            raise InputError("there are no images to score")
        if baseline and sorted(r[0].key for r in baseline) != sorted(r[0].key for r in records):
            raise InputError("a paired comparison needs both models' results on the same images")
        task, results = self.task([*records, *baseline]), []
        for i, protocol in enumerate(self.protocols):
            scores = self._scores((record[i] for record in records), protocol)
            results.append(self._result(scores, task))
            if baseline:
                other = self._scores((record[i] for record in baseline), protocol)
                resamples = self.options.bootstrap or DEFAULT_RESAMPLES
                results[-1]["comparison"] = bootstrap.paired_comparison(scores, other, resamples)
        return results[0] | {result["protocol"]: result for result in results[1:]}

    @staticmethod
    def task(records: Iterable[Record]) -> str:
        """The task of the records, which must all have the same."""
        first, *others = dict.fromkeys(record[0].task for record in records)
        if others:
            raise InputError(f"the predictions mix the tasks {first} and {others[0]}")
        return first

    def _match(self, key: str, task: str, scene: Scene) -> ImageMatch:
        options, protocol, listed = self.options, scene.protocol, scene.recall_list()
        columns = {"code": self.labels.codes(scene.truth), "R": scene.ranks(listed)}
        parts = {}
        if protocol.open_images:
            columns["mR"] = scene.ranks(scene.per_pair(1))
            parts["candidates"] = judge_candidates(scene, listed)
        else:
            columns["ngR"] = scene.ranks(scene.unconstrained())
        if options.phrase and not protocol.one_mask_per_object:
            columns["phrR"] = first_hits(scene.overlaps(listed[: KS[-1]], phrase=True) >= MIN_IOU)
        if options.analyses:
            columns |= analyses.analysis_columns(scene)
        if options.misses:
            columns["steps"] = analyses.steps_passed(scene, listed)
        if options.entity_ap:
            parts |= self._entity_ap.match(scene)
        return ImageMatch(key, task, columns, parts)

    def _scores(self, images: Iterable[ImageMatch], protocol: Protocol) -> RelationScores:
        matches, names = Matches(images, self.labels.shape), self.vocabulary.predicates
        by_group = groups.predicate_groups(names, groups.training_counts(self.seen, names, [1]))
        return RelationScores(matches, protocol, len(names), by_group, self._unseen(matches))

    def _unseen(self, matches: Matches) -> np.ndarray | None:
        """Bool [G]: the true triplets that zero-shot recall counts."""
        listed = self.seen if self.unseen is None else self.unseen
        if listed is None:
            return None
        entities, predicates = self.vocabulary.entities, self.vocabulary.predicates
        codes, kind = np.unique(matches.columns["code"], return_inverse=True)
        kinds = np.transpose(np.unravel_index(codes, self.labels.shape)).tolist()
        known = set(listed)
        inside = np.array([(entities[s], predicates[p], entities[o]) in known for s, p, o in kinds])
        return inside[kind] == (self.unseen is not None)

    def _result(self, scores: RelationScores, task: str) -> dict[str, Any]:
        matches, options = scores.matches, self.options
        result: dict[str, Any] = {
            "protocol": scores.protocol.name,
            "task": task,
            "images": len(matches.images),
            "triplets": len(matches.image),
        }
        if scores.unseen is not None:
            result["unseen_triplets"] = int(scores.unseen.sum())
        result |= {name: v for name, v in scores(matches.ones).items() if not math.isnan(v)}
        if options.entity_ap:
            parts = matches.parts("detections"), matches.parts("entity labels")
            result |= self._entity_ap.scores(*parts)
        if "segments" in matches.images[0].parts:
            result |= panoptic_quality(matches.parts("segments"), self.vocabulary)
        result["per_predicate"] = scores.per_predicate(self.vocabulary.predicates)
        if options.analyses:
            result |= self._analyses(scores)
        if options.misses:
            result["misses"] = analyses.miss_shares(matches)
        if options.bootstrap:
            result["intervals"] = bootstrap.intervals(scores, options.bootstrap)
        return result

    def _analyses(self, scores: RelationScores) -> dict[str, dict]:
        matches, predicates = scores.matches, self.vocabulary.predicates
        by_entity = self._groups(self.vocabulary.entities, [0, 2], matches)
        by_predicate = scores.groups
        if by_predicate is None:
            by_predicate = self._groups(predicates, [1], matches)
        rare = groups.rare_predicates(
            predicates, groups.training_counts(self.seen, predicates, [1])
        )
        return {
            "recall_by_size": analyses.recall_by_size(matches),
            "entity_recall": analyses.entity_recall_by_group(matches, by_entity, by_predicate),
            "subsets": analyses.subsets(scores, rare),
        }

    def _groups(self, names: Sequence[str], roles: list[int], matches: Matches) -> np.ndarray:
        """Groups by the counts in training or, without those, in the scored images."""
        counts = groups.training_counts(self.seen, names, roles)
        if counts is None:
            triplets = np.array([matches.subject, matches.predicate, matches.object])
            counts = np.bincount(triplets[roles].ravel(), minlength=len(names))
        return groups.groups_by_count(names, counts)


def flat_scores(result: dict[str, Any]) -> dict[str, float]:
    """A result's scores alone; those of further protocols are named as in "psg-strict/R@20"."""
    scores = {name: value for name, value in result.items() if isinstance(value, float)}
    for other in further_results(result):
        scores |= {f"{other['protocol']}/{name}": v for name, v in flat_scores(other).items()}
    return scores


def further_results(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The results of the protocols after the first."""
    return [v for name, v in result.items() if isinstance(v, dict) and v.get("protocol") == name]
