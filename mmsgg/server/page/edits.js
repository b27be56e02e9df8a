// One image's labels, the suggestions that remain for it, and the edits. Each returns new labels.

import { colour, iou, number, sceneOf } from "./scene.js";

/** @import {Box, Graph, Link, Relation, Scene, Thing} from "./scene.js" */

/**
 * `extra` holds the fields that the page does not know. `origin` is the suggestion that a box was,
 * and is not stored. `dismissed` are the suggestions that have been accepted or rejected.
 * @typedef {{label: string, bbox: Box, extra?: string, origin?: string}} LabelledBox
 * @typedef {object} Labels
 * @property {LabelledBox[]} entities
 * @property {(Relation & {extra?: string})[]} relations
 * @property {string[]} dismissed
 * @property {boolean} done
 * @property {string} revision
 * @property {number} width
 * @property {number} height
 */

// Above these overlaps, a suggested box is one that is labelled already.
const [SAME_LABEL_IOU, OTHER_LABEL_IOU] = [0.5, 0.85];

/** @param {Thing | Link} part @returns {part is Link} */
export const isLink = (part) => "from" in part;

/** The position of a labelled part in its list. @param {Thing | Link} part */
const indexOf = (part) => Number(part.id.slice(1));

/** The labels, followed by what the draft adds to them.
 * @param {Labels} labels @param {Graph | null} draft @returns {Scene} */
export function withSuggestions(labels, draft) {
  const scene = sceneOf(labels);
  if (!draft || labels.done) return scene;
  const [own, dismissed] = [[...scene.things], new Set(labels.dismissed)];
  const ids = draft.entities.map(({ label, bbox }) => `${bbox.map(Math.round)} ${label}`);
  const things = draft.entities.map(({ label, bbox, score }, i) => {
    const origin = own[labels.entities.findIndex((entity) => entity.origin === ids[i])];
    const others = own.filter((_, k) => !ids.includes(labels.entities[k].origin ?? ""));
    const twin = origin ?? twinOf(label, bbox, others);
    if (twin || dismissed.has(ids[i])) return twin;
    const thing = { id: ids[i], label, bbox, score, name: "", colour: colour(i), suggested: true };
    scene.things.push(thing);
    return thing;
  });
  for (const { subject, object, predicate: name, score } of draft.relations) {
    const [from, to, id] = [
      things[subject],
      things[object],
      `${ids[subject]}>${name}>${ids[object]}`,
    ];
    const known = scene.links.some((l) => l.from === from && l.to === to && l.name === name);
    if (from && to && from !== to && !known && !dismissed.has(id)) {
      scene.links.push({ id, name, score, from, to, suggested: true });
    }
  }
  keepLooks(scene, things);
  return scene;
}

/** Colours and numbers follow the draft's order, so that accepting a box changes neither.
 * @param {Scene} scene @param {(Thing | undefined)[]} drafted */
function keepLooks(scene, drafted) {
  const order = [...drafted, ...scene.things.filter((thing) => !drafted.includes(thing))];
  for (const thing of scene.things) thing.colour = colour(order.indexOf(thing));
  number([...new Set(order)].filter((thing) => thing !== undefined));
}

/** @param {string} label @param {Box} bbox @param {Thing[]} things */
function twinOf(label, bbox, things) {
  return things
    .filter((t) => iou(t.bbox, bbox) > (t.label === label ? SAME_LABEL_IOU : OTHER_LABEL_IOU))
    .sort((a, b) => iou(b.bbox, bbox) - iou(a.bbox, bbox))[0];
}

/** A box inside the image, to a tenth of a pixel. @param {Labels} labels @param {Box} box */
function tidied({ width, height }, box) {
  const inside = box.map((value, i) => Math.max(0, Math.min(value, i % 2 ? height : width)));
  return /** @type {Box} */ (inside.map((value) => Math.round(value * 10) / 10));
}

/** @param {Labels} labels @param {Thing | Link} part @returns {Labels} */
const dismiss = (labels, { id }) => ({ ...labels, dismissed: [...labels.dismissed, id] });

/** @param {Labels} labels @param {LabelledBox} box @returns {Labels} */
export function addBox(labels, box) {
  const entity = { ...box, bbox: tidied(labels, box.bbox) };
  return { ...labels, entities: [...labels.entities, entity] };
}

/** Accepts a thing if it is only suggested, and gives its position.
 * @param {Labels} labels @param {Thing} thing @returns {[Labels, number]} */
function owned(labels, thing) {
  if (!thing.suggested) return [labels, indexOf(thing)];
  const { id, label, bbox } = thing;
  const index = labels.entities.findIndex((entity) => entity.origin === id);
  if (index >= 0) return [labels, index];
  return [addBox(dismiss(labels, thing), { label, bbox, origin: id }), labels.entities.length];
}

/** @param {Labels} before @param {Thing} from @param {string} predicate @param {Thing} to
 * @returns {Labels} */
export function join(before, from, predicate, to) {
  const [half, subject] = owned(before, from);
  const [labels, object] = owned(half, to);
  const known = labels.relations.some(
    (r) => r.subject === subject && r.object === object && r.predicate === predicate,
  );
  return known
    ? labels
    : { ...labels, relations: [...labels.relations, { subject, object, predicate }] };
}

/** @param {Labels} labels @param {Thing | Link} part */
export function accept(labels, part) {
  return isLink(part) ? changeLink(labels, part, {}) : owned(labels, part)[0];
}

/** Changing a suggestion accepts it.
 * @param {Labels} before @param {Thing} thing @param {{label?: string, bbox?: Box}} change
 * @returns {Labels} */
export function changeThing(before, thing, change) {
  const [labels, index] = owned(before, thing);
  const moved = change.bbox && { bbox: tidied(labels, change.bbox) };
  const entity = { ...labels.entities[index], ...change, ...moved };
  return { ...labels, entities: labels.entities.with(index, entity) };
}

/** @param {Labels} labels @param {Link} link @param {Partial<Link>} change @returns {Labels} */
export function changeLink(labels, link, change) {
  const { from, name, to } = { ...link, ...change };
  const joined = join(remove(labels, link), from, name, to);
  if (link.suggested || joined.relations.length < labels.relations.length) return joined;
  // It keeps its place, and its other fields.
  const relation = { ...labels.relations[indexOf(link)], ...joined.relations.at(-1) };
  return { ...labels, relations: labels.relations.with(indexOf(link), relation) };
}

/** Rejects a suggestion, or deletes a label. A box takes its relations with it.
 * @param {Labels} labels @param {Thing | Link} part @returns {Labels} */
export function remove(labels, part) {
  if (part.suggested) return dismiss(labels, part);
  const index = indexOf(part);
  if (isLink(part)) return { ...labels, relations: labels.relations.toSpliced(index, 1) };
  const shifted = (/** @type {number} */ end) => end - Number(end > index);
  const relations = labels.relations
    .filter(({ subject, object }) => subject !== index && object !== index)
    .map((r) => ({ ...r, subject: shifted(r.subject), object: shifted(r.object) }));
  return { ...labels, entities: labels.entities.toSpliced(index, 1), relations };
}
