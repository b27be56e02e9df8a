// The node-link diagram. The server lays it out, as it does for mmsgg's drawings.

import { ask } from "./api.js";
import { svg, textWidth } from "./dom.js";
import { arrowHead, plate } from "./overlay.js";
import { shortened } from "./scene.js";

/** @import {Box, Point, Scene} from "./scene.js" */

export const MAX_LINKS = 30;
const MAX_THINGS = 90;
const MARGIN = 16;
const [MIN_SCALE, MAX_SCALE] = [0.6, 1.2];

/** @param {Scene} scene */
export async function drawDiagram(scene) {
  const links = scene.links.slice(0, MAX_LINKS);
  const ends = links.flatMap((link) => [link.from, link.to]);
  const others = links.length < scene.links.length ? [] : scene.things;
  const things = [...new Set([...ends, ...others])].slice(0, MAX_THINGS);
  if (!things.length) return null;
  /** @type {{nodes: Box[], labels: Box[], paths: Point[][], width: number, height: number}} */
  const { nodes, labels, paths, width, height } = await ask("v1/layout", {
    json: {
      nodes: things.map(({ name }) => [textWidth(name, 14) + 22, 30]),
      edges: links.map(({ from, to }) => [things.indexOf(from), things.indexOf(to)]),
      labels: links.map(({ name }) => [textWidth(shortened(name), 13, 400) + 12, 20]),
    },
  });
  const edges = links.map(({ id, name, from, to, score }, i) => {
    const [points, text] = [paths[i].join(" "), `${from.name} ${name} ${to.name}`];
    return svg(
      "g",
      { class: "edge", "data-id": id, tabindex: 0, role: "img", "aria-label": text },
      svg("title", {}, `${text}: ${score?.toPrecision(2)}`),
      svg("polyline", { class: "reach", points }),
      svg("polyline", { class: "line", points }),
      arrowHead(paths[i][paths[i].length - 2], paths[i][paths[i].length - 1]),
      plate(labels[i], shortened(name), "predicate"),
    );
  });
  const plates = things.map(({ id, name, colour }, i) =>
    svg(
      "g",
      { class: "node", "data-id": id, color: colour, tabindex: 0 },
      plate(nodes[i], name, "tag"),
    ),
  );
  const [wide, tall] = [width + 2 * MARGIN, height + 2 * MARGIN];
  const diagram = svg(
    "svg",
    { viewBox: `${-MARGIN} ${-MARGIN} ${wide} ${tall}` },
    ...edges,
    ...plates,
  );
  Object.assign(diagram.style, {
    minWidth: `${wide * MIN_SCALE}px`,
    minHeight: `${tall * MIN_SCALE}px`,
    maxWidth: `${wide * MAX_SCALE}px`,
  });
  return diagram;
}
