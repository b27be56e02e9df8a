// Records, and the scene that the image, the diagram and the lists all draw.

/**
 * @typedef {[number, number, number, number]} Box x1, y1, x2, y2
 * @typedef {[number, number]} Point
 * @typedef {{size: Point, counts: string}} Rle
 * @typedef {{label: string, bbox: Box, score?: number, mask?: Rle}} Entity
 * @typedef {{subject: number, object: number, predicate: string, score?: number}} Relation
 * @typedef {{entities: Entity[], relations: Relation[], width: number, height: number}} Graph
 *
 * @typedef {{id: string, name: string, score?: number, suggested?: boolean}} Part
 * @typedef {Part & {label: string, bbox: Box, colour: string, mask?: Rle}} Thing
 * @typedef {Part & {from: Thing, to: Thing}} Link
 * @typedef {{things: Thing[], links: Link[]}} Scene
 */

// The colours of mmsgg's drawings: vivid on a photograph, and light enough for dark text.
const PALETTE = `#5ab0ff #ffa03c #5fd068 #ff7fbf #ffe14d #b592ff #3fdcd3 #ff6f61 #c3ec52 #d9a877
  #b5e2ff #ee82f5 #b4f5cd #ffcfd2 #8d9eff #c4b73a #6fb7a5 #e2d0ff #ffe3b0 #b4bcc8`.split(/\s+/);
const LONGEST_SHOWN = 40;

/** @param {number} index */
export const colour = (index) => PALETTE[index % PALETTE.length];

/** @param {string} name */
export const shortened = (name) =>
  name.length > LONGEST_SHOWN ? `${name.slice(0, LONGEST_SHOWN - 1)}…` : name;

/** Names things of one label "person 1", "person 2" and so on. @param {Thing[]} things */
export function number(things) {
  for (const [label, group] of Map.groupBy(things, (thing) => thing.label)) {
    for (const [i, thing] of group.entries()) {
      thing.name = shortened(label) + (group.length > 1 ? ` ${i + 1}` : "");
    }
  }
}

/** @param {Pick<Graph, "entities" | "relations">} graph @returns {Scene} */
export function sceneOf({ entities, relations }) {
  const things = entities.map((e, i) => ({ ...e, id: `e${i}`, name: "", colour: colour(i) }));
  number(things);
  const links = relations.map(({ subject, object, predicate, score }, i) => ({
    id: `r${i}`,
    name: predicate,
    score,
    from: things[subject],
    to: things[object],
  }));
  return { things, links };
}

/** A link with its two ends, or a thing with its links and their other ends.
 * @param {Scene} scene @param {string | null} id */
export function partners({ links }, id) {
  const groups = links.map((link) => [link.id, link.from.id, link.to.id]);
  return new Set(id ? [id, ...groups.filter((group) => group.includes(id)).flat()] : []);
}

/** Marks the elements of these parts, so that the style sheet dims the others.
 * @param {Element} root @param {Set<string>} ids */
export function light(root, ids) {
  root.classList.toggle("lighting", ids.size > 0);
  for (const element of root.querySelectorAll("[data-id]")) {
    element.classList.toggle("lit", ids.has(element.getAttribute("data-id") ?? ""));
  }
}

/** @param {Box} box */
export const area = ([x1, y1, x2, y2]) => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);

/** @param {Box} box @returns {Point} */
export const centre = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];

/** The area that two boxes share. @param {Box} a @param {Box} b */
export function shared(a, b) {
  const { max, min } = Math;
  return area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])]);
}

/** @param {Box} a @param {Box} b */
export const iou = (a, b) => shared(a, b) / (area(a) + area(b) - shared(a, b)) || 0;

/** The smallest box around these corners, given as x, y, x, y...
 * @param {number[]} corners @returns {Box} */
export function around(...corners) {
  const [xs, ys] = [0, 1].map((axis) => corners.filter((_, i) => i % 2 === axis));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}
