// Saves each edit at once. Until the server has it, the browser keeps it, across reloads too.

import { ask, coalesced, Refusal } from "./api.js";
import { byId, causeOf, fill, notify } from "./dom.js";
import { merge, same } from "./merge.js";

/** @import {Labels} from "./edits.js" */
/** `base` is the server's last version, and `mine` what the page shows.
 * @typedef {{base: Labels, mine: Labels}} Entry */

const ROUTE = "v1/folder/labels";
const RETRY_MS = 1500;

export class Store {
  /** Is told of an image whose labels have changed by no edit here. @type {(name: string) => void} */
  onChange = () => {};
  /** @type {Map<string, Entry>} */
  #entries = new Map();
  #tab = Math.random();
  #prefix;

  /** Takes over what closed or reloaded tabs left unsent. @param {string} folder */
  constructor(folder) {
    this.#prefix = `unsaved ${JSON.stringify(folder)} `;
    for (const key of Object.keys(localStorage).filter((each) => each.startsWith(this.#prefix))) {
      const { name, ...entry } = JSON.parse(localStorage[key]);
      const other = this.#entries.get(name);
      const joined = other && { ...other, mine: merge(entry.base, entry.mine, other.mine) };
      this.#keep(name, joined ?? entry);
      localStorage.removeItem(key);
    }
    addEventListener("beforeunload", (event) => this.#unsaved() && event.preventDefault());
    this.#flush();
  }

  /** The labels of an image that has been loaded. @param {string} name */
  get(name) {
    return this.#entry(name).mine;
  }

  /** Reads an image's labels again, unless it has edits on their way. @param {string} name */
  async load(name) {
    const before = this.#entries.get(name);
    if (before && before.base !== before.mine) return;
    /** @type {Labels} */
    const stored = await ask(ROUTE, { query: { name } });
    if (this.#entries.get(name) === before && stored.revision !== before?.base.revision) {
      this.#keep(name, { base: stored, mine: stored });
    }
  }

  /** @param {string} name @param {Labels} labels */
  set(name, labels) {
    this.#keep(name, { base: this.#entry(name).base, mine: labels });
    this.#flush();
  }

  /** @param {string} name */
  #entry(name) {
    return /** @type {Entry} */ (this.#entries.get(name));
  }

  /** @param {string} name @param {Entry} entry */
  #keep(name, entry) {
    this.#entries.set(name, entry);
    const key = `${this.#prefix}${this.#tab} ${name}`;
    try {
      if (entry.base === entry.mine) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify({ name, ...entry }));
    } catch {
      // The browser's storage is full. The edit is still sent, and closing the tab still warns.
    }
  }

  #unsaved() {
    return [...this.#entries].find(([, { base, mine }]) => base !== mine)?.[0];
  }

  #flush = coalesced(async () => {
    try {
      for (let name = this.#unsaved(); name; name = this.#unsaved()) {
        if (!byId("saved").className) report("Saving…");
        await this.#send(name);
        if (!this.#unsaved()) report("Saved");
      }
    } catch (error) {
      report(`Not saved yet, but kept in this browser. ${causeOf(error)}`, "error");
      setTimeout(() => this.#flush(), RETRY_MS);
    }
  });

  /** @param {string} name */
  async #send(name) {
    const { base, mine } = this.#entry(name);
    try {
      const json = { ...mine, revision: base.revision };
      /** @type {Labels} */
      const stored = await ask(ROUTE, { method: "PUT", query: { name }, json });
      // The server may have respelt a name.
      const entities = stored.entities.map((e, i) => ({ ...e, origin: mine.entities[i]?.origin }));
      const [saved, latest] = [{ ...stored, entities }, this.get(name)];
      this.#keep(name, { base: saved, mine: latest === mine ? saved : latest });
    } catch (error) {
      const status = error instanceof Refusal ? error.status : 0;
      if (status === 409) await this.#reconcile(name);
      else if (status === 422) this.#takeBack(name, error);
      else throw error;
    }
    this.onChange(name);
  }

  /** @param {string} name */
  async #reconcile(name) {
    /** @type {Labels} */
    const theirs = await ask(ROUTE, { query: { name } });
    const { base, mine } = this.#entry(name);
    this.#keep(name, { base: theirs, mine: merge(base, mine, theirs) });
    if (!same(theirs, base) && !same(theirs, mine)) {
      notify(`${name} was changed elsewhere too. It now has both changes; please check it.`);
    }
  }

  /** @param {string} name @param {unknown} error */
  #takeBack(name, error) {
    const { base } = this.#entry(name);
    this.#keep(name, { base, mine: base });
    notify(`That edit was not made: ${causeOf(error)}`);
  }
}

/** @param {string} text */
function report(text, className = "") {
  Object.assign(fill(byId("saved"), text), { className, title: text });
}
