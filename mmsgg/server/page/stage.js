// An image with its boxes, which zooms and pans.

import { dataOf, fill, h, svg } from "./dom.js";
import { drawLink, drawThings, maskPath, rect } from "./overlay.js";
import { area, centre, light } from "./scene.js";

/** @import {Box, Point, Scene} from "./scene.js" */

const MARGIN = 22;
const MAX_SCALE = 40;
// How far outside a box the pointer still finds it, in screen pixels.
const REACH = 4;
// Which of x1, y1, x2, y2 each handle moves.
const HANDLES = { nw: "01", n: "1", ne: "21", e: "2", se: "23", s: "3", sw: "03", w: "0" };

/** Follows the pointer from a press until it is let go.
 * @param {PointerEvent} press
 * @param {(event: PointerEvent) => void} move
 * @param {(event: PointerEvent) => void} [end] */
export function drag(press, move, end) {
  const stop = new AbortController();
  const { signal } = stop;
  addEventListener("pointermove", (e) => e.pointerId === press.pointerId && move(e), { signal });
  for (const type of /** @type {const} */ (["pointerup", "pointercancel"])) {
    const finish = (/** @type {PointerEvent} */ event) => {
      stop.abort();
      end?.(event);
    };
    addEventListener(type, finish, { signal });
  }
}

export class Stage {
  /** @type {Scene} */
  scene = { things: [], links: [] };
  /** @type {Point} */
  size = [1, 1];
  /** The box that has handles, in the image's pixels. @type {Box | null} */
  handled = null;
  /** Whether a plain drag pans. Otherwise Space or another button must be down. */
  dragPans = true;
  /** Is told which thing the pointer is on. @type {(id: string | null) => void} */
  onPoint = () => {};
  #view = { x: 0, y: 0, scale: 1, fitted: true };
  #lit = new Set();
  #image = h("img", { alt: "", draggable: false });
  #masks = svg("g");
  #drawn = svg("g");

  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
    this.surface = svg("svg", { class: "overlay" }, this.#masks, this.#drawn);
    const button = (/** @type {string} */ text, /** @type {string} */ name, by = 0) =>
      h("button", { ariaLabel: name, onclick: () => (by ? this.zoom(by) : this.fit()) }, text);
    const buttons = [
      button("−", "Zoom out", 1 / 1.5),
      button("Fit", "Fit"),
      button("+", "Zoom in", 1.5),
    ];
    root.append(this.#image, this.surface, h("div", { className: "zoom" }, ...buttons));
    new ResizeObserver(() => (this.#view.fitted ? this.fit() : this.draw())).observe(root);
    root.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    root.addEventListener("contextmenu", (event) => event.preventDefault());
    this.surface.addEventListener("pointerdown", (event) => this.pans(event) && this.#pan(event));
    this.surface.addEventListener("pointerleave", () => this.onPoint(null));
    this.surface.addEventListener("pointermove", (event) => {
      if (!event.buttons) this.onPoint(this.thingsAt(event)[0] ?? null);
    });
    addEventListener("keydown", (e) => e.code === "Space" && root.classList.add("panning"));
    for (const type of ["keyup", "blur"])
      addEventListener(type, () => root.classList.remove("panning"));
  }

  /** @param {string} source @param {Point} size in the pixels that boxes count */
  open(source, size) {
    // A new element, or the last image would stay beneath these boxes until this one has loaded.
    const image = h("img", { alt: "", draggable: false, hidden: !source });
    if (source) image.src = source;
    this.#image.replaceWith(image);
    [this.#image, this.size] = [image, size];
    this.fit();
  }

  /** @param {Scene} scene */
  show(scene) {
    this.scene = scene;
    const masks = scene.things.map(
      ({ mask, id, colour }) =>
        mask && svg("path", { class: "mask", d: maskPath(mask), fill: colour, "data-id": id }),
    );
    fill(this.#masks, ...masks);
    this.draw();
  }

  /** @param {Set<string>} ids */
  light(ids) {
    this.#lit = ids;
    light(this.surface, ids);
  }

  /** Shows a box, or the whole image, as large as it goes. @param {Box} [box] */
  fit(box) {
    const [x1, y1, x2, y2] = box ?? [0, 0, ...this.size];
    const { clientWidth: width, clientHeight: height } = this.root;
    const margin = box ? Math.min(width, height) / 5 : MARGIN;
    const fitting = Math.min((width - 2 * margin) / (x2 - x1), (height - 2 * margin) / (y2 - y1));
    const scale = Math.max(1e-3, Math.min(fitting, MAX_SCALE));
    const [x, y] = [(width - (x1 + x2) * scale) / 2, (height - (y1 + y2) * scale) / 2];
    this.#view = { x, y, scale, fitted: !box };
    this.draw();
  }

  /** @param {number} factor @param {Point} [fixed] the screen point that stays */
  zoom(factor, [x, y] = [this.root.clientWidth / 2, this.root.clientHeight / 2]) {
    const view = this.#view;
    const scale = Math.min(view.scale * factor, MAX_SCALE);
    const [width, height] = this.size.map((side) => side * scale + 2 * MARGIN);
    if (width <= this.root.clientWidth && height <= this.root.clientHeight) return this.fit();
    const by = scale / view.scale;
    this.#view = { x: x - (x - view.x) * by, y: y - (y - view.y) * by, scale, fitted: false };
    this.draw();
  }

  get scale() {
    return this.#view.scale;
  }

  /** The image's pixel at a screen position.
   * @param {{clientX: number, clientY: number}} position @returns {Point} */
  pointOf({ clientX, clientY }) {
    const { left, top } = this.root.getBoundingClientRect();
    const { x, y, scale } = this.#view;
    return [(clientX - left - x) / scale, (clientY - top - y) / scale];
  }

  /** The things under the pointer: that of a name, or else the smallest first.
   * @param {MouseEvent} event */
  thingsAt(event) {
    const [[x, y], reach, named] = [this.pointOf(event), REACH / this.scale, dataOf(event, "id")];
    if (named) return [named];
    return this.scene.things
      .filter(({ bbox: b }) => Math.max(b[0] - x, x - b[2], b[1] - y, y - b[3]) <= reach)
      .sort((a, b) => area(a.bbox) - area(b.bbox))
      .map((thing) => thing.id);
  }

  /** @param {PointerEvent} event */
  pans(event) {
    return this.dragPans || event.button !== 0 || this.root.classList.contains("panning");
  }

  draw() {
    const { x, y, scale } = this.#view;
    const [width, height] = this.size.map((side) => `${side * scale}px`);
    Object.assign(this.#image.style, { left: `${x}px`, top: `${y}px`, width, height });
    this.#masks.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    const place = (/** @type {Box} */ box) =>
      /** @type {Box} */ (box.map((value, i) => value * scale + (i % 2 ? y : x)));
    const things = this.scene.things.map((thing) => ({ ...thing, bbox: place(thing.bbox) }));
    fill(
      this.#drawn,
      ...drawThings(things, [this.root.clientWidth, this.root.clientHeight]),
      ...this.scene.links.map((link) =>
        drawLink(link, centre(place(link.from.bbox)), centre(place(link.to.bbox))),
      ),
      this.handled && drawHandles(place(this.handled)),
    );
    light(this.surface, this.#lit);
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    event.preventDefault();
    const { left, top } = this.root.getBoundingClientRect();
    // A pinch on a touchpad comes as small turns of the wheel with Ctrl.
    const turn = Math.max(-100, Math.min(100, event.deltaY * (event.ctrlKey ? 4 : 1)));
    this.zoom(Math.exp(-turn / 400), [event.clientX - left, event.clientY - top]);
  }

  /** @param {PointerEvent} press */
  #pan(press) {
    const start = this.#view;
    drag(press, ({ clientX, clientY }) => {
      const [x, y] = [start.x + clientX - press.clientX, start.y + clientY - press.clientY];
      this.#view = { x, y, scale: start.scale, fitted: false };
      this.draw();
    });
  }
}

/** The handles of a small box stand outside it, so that they do not hide it. @param {Box} box */
function drawHandles(box) {
  const out = Math.min(box[2] - box[0], box[3] - box[1]) < 32 ? 6 : 0;
  const handles = Object.entries(HANDLES).map(([name, sides]) => {
    const point = centre(box);
    for (const side of [...sides].map(Number))
      point[side % 2] = box[side] + (side < 2 ? -out : out);
    const [x, y] = point;
    const attributes = { class: "handle", "data-sides": sides, cursor: `${name}-resize` };
    return out && sides.length < 2 ? null : rect([x - 4, y - 4, x + 4, y + 4], attributes);
  });
  return svg("g", {}, rect(box, { class: "chosen" }), ...handles);
}
