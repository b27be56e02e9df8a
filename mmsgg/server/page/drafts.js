// The model's graphs of the current image and the next few, made before they are needed.

import { ask, coalesced, pixels } from "./api.js";
import { causeOf, h } from "./dom.js";

/** @import {Graph} from "./scene.js" */

export const AHEAD = 5;
const ROUTE = "v1/folder/draft";
const KEPT = 200;

export class Drafts {
  /** A draft, or why there is none. @type {Map<string, Graph | string>} */
  #made = new Map();
  /** @type {string[]} */
  #wanted = [];

  /** @param {(name: string) => void} onReady */
  constructor(onReady) {
    this.onReady = onReady;
  }

  /** @param {string} name */
  get(name) {
    return this.#made.get(name);
  }

  /** @param {string[]} names the most urgent first */
  want(names) {
    this.#wanted = names;
    if (typeof this.get(names[0]) === "string") this.#made.delete(names[0]);
    this.#work();
  }

  /** Adds the model's less likely guesses to an image's draft. @param {string} name */
  async lengthen(name) {
    this.#made.set(name, await ask(ROUTE, { query: { name, more: "true" } }));
    this.onReady(name);
  }

  /** For when the model or its words have changed. */
  renew() {
    this.#made = new Map();
    this.#work();
  }

  // One at a time, so that a jump to another image waits for one draft at most.
  #work = coalesced(async () => {
    const made = this.#made;
    const name = this.#wanted.find((each) => !made.has(each));
    if (!name) return;
    h("img", { src: pixels(name) }); // Into the browser's cache.
    made.set(name, await ask(ROUTE, { query: { name } }).catch(causeOf));
    if (made.size > KEPT) made.delete([...made.keys()][0]);
    this.onReady(name);
    this.#work();
  });
}
