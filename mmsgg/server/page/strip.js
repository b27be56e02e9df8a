// The folder's list of images. Only the rows in view exist, so its length does not matter.

import { ask, pixels } from "./api.js";
import { byId, fill, h, input } from "./dom.js";

/** @typedef {"new" | "started" | "done"} State */

const ROW_HEIGHT = 56;
const THUMBNAIL_SIDE = 128;
const THUMBNAIL_DELAY_MS = 250;

/** @param {string} name */
export const labelLink = (name) => `#label/${encodeURIComponent(name)}`;

export class Strip {
  /** @type {Map<string, State>} */
  states = new Map();
  #current = "";
  /** @type {string[]} */
  #listed = [];
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #view = byId("images");
  #list = this.#view.appendChild(h("div"));

  constructor() {
    this.#view.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#reveal()).observe(this.#view);
    byId("filter").onchange = () => {
      this.#filter();
      this.#reveal();
      byId("filter").blur();
    };
  }

  async refresh() {
    /** @type {{names: string[], states: State[]}} */
    const { names, states } = await ask("v1/folder/images");
    this.states = new Map(names.map((name, i) => [name, states[i]]));
    this.#filter();
  }

  /** @param {string} name @param {State} state */
  mark(name, state) {
    if (!this.states.has(name) || this.states.get(name) === state) return;
    this.states.set(name, state);
    this.#filter();
  }

  /** @param {string} name */
  select(name) {
    this.#current = name;
    this.#filter();
    this.#reveal();
  }

  /** @param {number} step @returns {string | undefined} */
  neighbour(step) {
    return this.#listed[this.#listed.indexOf(this.#current) + step];
  }

  /** The images still to do, from the one after the current one and round to it. */
  toDo() {
    const names = [...this.states.keys()];
    const at = names.indexOf(this.#current);
    const others = [...names.slice(at + 1), ...names.slice(0, Math.max(at, 0))];
    return others.filter((name) => this.states.get(name) !== "done");
  }

  #filter() {
    const [wanted, names] = [input("filter").value, [...this.states.keys()]];
    const isDone = (/** @type {string} */ name) => this.states.get(name) === "done";
    this.#listed = names.filter(
      (name) => wanted === "all" || name === this.#current || isDone(name) === (wanted === "done"),
    );
    const [done, all] = [names.filter(isDone).length, names.length];
    fill(byId("count"), `${done.toLocaleString("en")} of ${all.toLocaleString("en")} done`);
    Object.assign(byId("share"), { max: all || 1, value: done });
    this.#list.style.height = `${this.#listed.length * ROW_HEIGHT}px`;
    this.#draw();
  }

  #reveal() {
    const [top, view] = [this.#listed.indexOf(this.#current) * ROW_HEIGHT, this.#view];
    const least = top + 3 * ROW_HEIGHT - view.clientHeight;
    view.scrollTop = Math.min(Math.max(view.scrollTop, least), top - ROW_HEIGHT);
    this.#draw();
  }

  #draw() {
    const first = Math.floor(this.#view.scrollTop / ROW_HEIGHT);
    const count = Math.ceil(this.#view.clientHeight / ROW_HEIGHT);
    const names = this.#listed.slice(first, first + count + Math.sign(count));
    for (const [name, row] of this.#rows) {
      if (names.includes(name)) continue;
      row.querySelector("img")?.removeAttribute("src"); // Ends its download.
      row.remove();
      this.#rows.delete(name);
    }
    for (const [i, name] of names.entries()) {
      const row = this.#rows.get(name) ?? this.#list.appendChild(newRow(name));
      this.#rows.set(name, row);
      row.className = `image ${this.states.get(name)}`;
      row.ariaCurrent = `${name === this.#current}`;
      row.style.top = `${(first + i) * ROW_HEIGHT}px`;
    }
  }
}

/** The thumbnail waits, so that the open image goes first and rows that scroll past load nothing.
 * @param {string} name */
function newRow(name) {
  const thumbnail = h("img", { fetchPriority: "low", alt: "" });
  setTimeout(() => {
    if (thumbnail.isConnected) thumbnail.src = pixels(name, THUMBNAIL_SIDE);
  }, THUMBNAIL_DELAY_MS);
  const text = h("span", { className: "grow clip" }, name.split("/").at(-1));
  return h("a", { href: labelLink(name), title: name, tabIndex: -1 }, thumbnail, text);
}
