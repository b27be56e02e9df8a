// Search: the folder's images that best fit a few words. The index grows while this view is open.

import { ask, coalesced, pixels } from "./api.js";
import { byId, causeOf, counted, fill, h, input, svg } from "./dom.js";
import { rect } from "./overlay.js";
import { row } from "./review.js";
import { sceneOf } from "./scene.js";
import { labelLink } from "./strip.js";

/** @typedef {import("./scene.js").Graph & {image_id: string, score: number}} Match */

const THUMBNAIL_SIDE = 640;
// How often the matches are renewed while the index grows.
const RENEW_MS = 4000;

let [query, askedAt, shown] = ["", 0, ""];

/** @param {Match} match */
function card({ image_id: name, score, width, height, ...graph }) {
  const { things, links } = sceneOf(graph);
  const boxes = things.map(({ bbox, colour }) => rect(bbox, { class: "box", color: colour }));
  const image = svg("image", { href: pixels(name, THUMBNAIL_SIDE), width, height });
  const best = links[0] ?? things[0];
  return h(
    "a",
    { className: "hit", href: labelLink(name) },
    svg("svg", { viewBox: `0 0 ${width} ${height}` }, image, ...boxes),
    best && row(best),
    h(
      "p",
      { className: "line quiet" },
      h("span", { className: "grow clip" }, name),
      score.toFixed(2),
    ),
  );
}

const search = coalesced(async () => {
  if (!query) return;
  try {
    /** @type {Match[]} */
    const matches = await ask("v1/folder/search", { query: { query } });
    const content = JSON.stringify(matches);
    if (content !== shown) fill(byId("hits"), ...matches.map(card));
    fill(byId("search-error"), !matches.length && "No image matches.");
    shown = content;
  } catch (error) {
    [query, shown] = ["", ""];
    fill(byId("hits"));
    fill(byId("search-error"), causeOf(error));
  }
  askedAt = Date.now();
});

const extendIndex = coalesced(async () => {
  if (byId("search").hidden) return;
  /** @type {{indexed: number, pending: number}} */
  const { indexed, pending } = await ask("v1/folder/index", { method: "POST" });
  const all = counted(indexed + pending, "image");
  const growing = `The model has looked at ${indexed.toLocaleString("en")} of ${all}. You can search already.`;
  fill(byId("search-status"), pending ? growing : `Searching ${all}. A match opens in Label.`);
  if (!pending || Date.now() - askedAt > RENEW_MS) await search();
  if (pending) extendIndex();
});

export function enter() {
  input("query").focus();
  extendIndex();
}

byId("ask").onsubmit = (event) => {
  event.preventDefault();
  query = input("query").value.trim();
  search();
};
