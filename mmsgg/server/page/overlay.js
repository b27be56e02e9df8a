// What is drawn over an image. It is in screen pixels, so lines and text keep their size at any zoom.

import { svg, textWidth } from "./dom.js";
import { area, centre, shared, shortened } from "./scene.js";

/** @import {Box, Link, Point, Rle, Thing} from "./scene.js" */

const TAG_HEIGHT = 18;

/** @param {Box} box @param {Record<string, string | number>} attributes */
export function rect([x1, y1, x2, y2], attributes = {}) {
  return svg("rect", { x: x1, y: y1, width: x2 - x1, height: y2 - y1, ...attributes });
}

/** Text on a coloured plate. @param {Box} box @param {string} text @param {string} kind */
export function plate(box, text, kind) {
  const [x, y] = centre(box);
  return svg("g", { class: kind }, rect(box, { rx: 4 }), svg("text", { x, y }, text));
}

/** The head of an arrow that comes from `from`. @param {Point} from @param {Point} tip */
export function arrowHead([x0, y0], [x, y]) {
  const degrees = (Math.atan2(y - y0, x - x0) * 180) / Math.PI;
  const transform = `translate(${x} ${y}) rotate(${degrees})`;
  return svg("path", { class: "head", d: "M1 0l-10 -4.5v9z", transform });
}

/**
 * Each thing's box and name. A name that finds no free corner shows only while it is lit.
 * @param {Thing[]} things with their boxes in screen pixels
 * @param {Point} size of the view
 */
export function drawThings(things, [width, height]) {
  /** @type {Box[]} */
  const taken = [];
  const visible = things.filter(
    ({ bbox: b }) => b[2] >= 0 && b[3] >= 0 && b[0] < width && b[1] < height,
  );
  const order = (/** @type {Thing} */ thing) => (thing.suggested ? 1e12 : 0) + area(thing.bbox);
  /** @type {[SVGElement[], SVGElement[]]} */
  const [outlines, tags] = [[], []];
  for (const thing of visible.sort((a, b) => order(a) - order(b))) {
    const places = tagPlaces(thing, width, height);
    const free = places.find((place) => taken.every((other) => !shared(place, other)));
    if (free) taken.push(free);
    const kind = `thing${thing.suggested ? " suggested" : ""}`;
    const own = { class: kind, "data-id": thing.id, color: thing.colour };
    outlines.push(
      svg("g", own, rect(thing.bbox, { class: "halo" }), rect(thing.bbox, { class: "box" })),
    );
    tags.push(svg("g", own, plate(free ?? places[0], thing.name, free ? "tag" : "tag crowded")));
  }
  return [...outlines.reverse(), ...tags];
}

/** Beside the box's corners, and inside the view.
 * @param {Thing} thing @param {number} width @param {number} height @returns {Box[]} */
function tagPlaces({ bbox: [x1, y1, x2, y2], name }, width, height) {
  const length = textWidth(name, 12) + 10;
  return [y1 - TAG_HEIGHT, y2].flatMap((top) =>
    [x1 - 1, x2 - length + 1].map((left) => {
      const x = Math.max(0, Math.min(left, width - length));
      const y = Math.max(0, Math.min(top, height - TAG_HEIGHT));
      return /** @type {Box} */ ([x, y, x + length, y + TAG_HEIGHT]);
    }),
  );
}

/** A bowed arrow, so that a pair's two directions, or two nested boxes, stay apart.
 * @param {Link} link @param {Point} from @param {Point} to */
export function drawLink(link, [x1, y1], [x2, y2]) {
  const angle = Math.atan2(y2 - y1, x2 - x1);
  const bow = Math.max(30, 110 - Math.hypot(x2 - x1, y2 - y1));
  const [dx, dy] = [Math.sin(angle) * bow, -Math.cos(angle) * bow];
  /** @type {Point} */
  const control = [(x1 + x2) / 2 + dx, (y1 + y2) / 2 + dy];
  const [x, y] = [control[0] - dx / 2, control[1] - dy / 2];
  const d = `M${x1} ${y1}Q${control} ${x2} ${y2}`;
  const half = textWidth(shortened(link.name), 12) / 2 + 7;
  return svg(
    "g",
    { class: "link", "data-id": link.id },
    svg("path", { class: "halo", d }),
    svg("path", { class: "line", d }),
    svg("circle", { class: "head", cx: x1, cy: y1, r: 3.5 }),
    arrowHead(control, [x2, y2]),
    plate([x - half, y - 10, x + half, y + 10], shortened(link.name), "predicate"),
  );
}

/** The lengths of COCO's compressed runs: 5 bits to a character, from the fourth on as changes.
 * @param {string} counts */
function runLengths(counts) {
  /** @type {number[]} */
  const runs = [];
  let [value, shift] = [0, 0];
  for (const character of counts) {
    const bits = character.charCodeAt(0) - 48;
    value += (bits & 31) * 2 ** shift;
    shift += 5;
    if (bits & 32) continue;
    if (bits & 16) value -= 2 ** shift;
    runs.push(value + (runs.length > 2 ? runs[runs.length - 2] : 0));
    [value, shift] = [0, 0];
  }
  return runs;
}

/** A mask as an SVG path in the image's pixels. Its runs go down the columns. @param {Rle} mask */
export function maskPath({ size: [height], counts }) {
  let [path, start] = ["", 0];
  for (const [i, length] of runLengths(counts).entries()) {
    for (let at = start; i % 2 && at < start + length; ) {
      const tall = Math.min(start + length - at, height - (at % height));
      path += `M${Math.floor(at / height)} ${at % height}h1v${tall}h-1z`;
      at += tall;
    }
    start += length;
  }
  return path;
}
