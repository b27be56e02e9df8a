// Joins two changes to one image's labels, so that neither is lost.

/** @import {LabelledBox, Labels} from "./edits.js" */

/** Boxes and relations by their content, since positions shift. @param {Labels} labels */
function byContent({ entities, relations }) {
  /** @type {Map<string, LabelledBox>} */
  const boxes = new Map();
  const keys = entities.map((entity) => {
    let key = JSON.stringify([entity.label, entity.bbox]);
    while (boxes.has(key)) key += "'";
    boxes.set(key, entity);
    return key;
  });
  const links = relations.map((relation) => {
    const ends = [keys[relation.subject], keys[relation.object]];
    return /** @type {const} */ ([JSON.stringify([ends, relation.predicate]), { relation, ends }]);
  });
  return { boxes, links: new Map(links) };
}

/** Whether two versions have the same boxes and relations. @param {Labels} a @param {Labels} b */
export function same(a, b) {
  const [first, second] = [a, b]
    .map(byContent)
    .map(({ boxes, links }) => JSON.stringify([...boxes.keys(), ...links.keys()].sort()));
  return first === second;
}

/**
 * Theirs, without what I removed and with what I added.
 * @template T
 * @param {Map<string, T>} base @param {Map<string, T>} mine @param {Map<string, T>} theirs
 */
function combined(base, mine, theirs) {
  const kept = [...theirs].filter(([key]) => mine.has(key) || !base.has(key));
  return new Map([...kept, ...[...mine].filter(([key]) => !base.has(key) && !theirs.has(key))]);
}

/** Applies the change from `base` to `mine` to `theirs`.
 * @param {Labels} base @param {Labels} mine @param {Labels} theirs @returns {Labels} */
export function merge(base, mine, theirs) {
  const [b, m, t] = [base, mine, theirs].map(byContent);
  const boxes = combined(b.boxes, m.boxes, t.boxes);
  const links = [...combined(b.links, m.links, t.links).values()];
  // A box that one side removed stays if the other has given it a relation.
  for (const key of links.flatMap((link) => link.ends)) {
    boxes.set(key, /** @type {LabelledBox} */ (t.boxes.get(key) ?? m.boxes.get(key)));
  }
  const keys = [...boxes.keys()];
  const relations = links.map(({ relation, ends }) => {
    const [subject, object] = ends.map((key) => keys.indexOf(key));
    return { ...relation, subject, object };
  });
  const [was, now, other] = [base, mine, theirs].map(
    ({ dismissed }) => new Map(dismissed.map((id) => [id, id])),
  );
  // Nobody declares done what they have not seen.
  const decides =
    mine.done !== base.done && (!mine.done || same(theirs, base) || same(theirs, mine));
  return {
    ...theirs,
    entities: [...boxes.values()],
    relations,
    dismissed: [...combined(was, now, other).keys()],
    done: decides ? mine.done : theirs.done,
  };
}
