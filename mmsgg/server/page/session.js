// What is being labelled: the image, its labels and suggestions, the selection, and the undo history.

import { causeOf } from "./dom.js";
import { AHEAD, Drafts } from "./drafts.js";
import { withSuggestions } from "./edits.js";
import { merge, same } from "./merge.js";
import { Store } from "./store.js";
import { labelLink, Strip } from "./strip.js";

/** @import {Labels} from "./edits.js" */
/** @import {Link, Scene, Thing} from "./scene.js" */
/** @typedef {{name: string, before: Labels, after: Labels}} Step */

export class Session {
  name = "";
  /** Why the image has no labels to show, if it has none. */
  fault = "";
  loaded = false;
  /** @type {Scene} */
  scene = { things: [], links: [] };
  /** @type {string | null} */
  selected = null;
  /** @type {Record<"undo" | "redo", Step[]>} */
  history = { undo: [], redo: [] };
  strip = new Strip();
  drafts = new Drafts((name) => name === this.name && this.#draftCame());
  /** Is called when an image has been opened. */
  onOpen = () => {};
  /** Is called when anything that is shown has changed. */
  onChange = () => {};
  /** Is called when the server has answered an edit. */
  onSaved = () => {};

  /** @param {string} folder */
  constructor(folder) {
    this.store = new Store(folder);
    this.store.onChange = (name) => {
      this.#changed(name);
      this.onSaved();
    };
  }

  get labels() {
    return this.store.get(this.name);
  }

  /** Every part, in the order of the list: suggestions first, and relations before boxes. */
  get rows() {
    /** @type {(Thing | Link)[]} */
    const parts = [...this.scene.links, ...this.scene.things];
    return parts.sort((a, b) => Number(!a.suggested) - Number(!b.suggested));
  }

  get part() {
    return this.rows.find((part) => part.id === this.selected);
  }

  /** It changes when a position in the labels comes to mean something else. */
  get outline() {
    const { entities = [], relations = [] } = this.loaded ? this.labels : {};
    const ends = relations.map(({ subject, object }) => [subject, object]);
    return JSON.stringify([this.name, entities.map(({ bbox }) => bbox), ends]);
  }

  /** @param {string} name */
  async open(name) {
    Object.assign(this, { name, loaded: false, fault: "", selected: null });
    this.scene = { things: [], links: [] }; // Or a quick key would take a row to the wrong image.
    history.replaceState(null, "", labelLink(name));
    this.strip.select(name);
    const fault = await this.store.load(name).then(() => "", causeOf);
    if (name !== this.name) return;
    Object.assign(this, { fault, loaded: !fault });
    this.#wantDrafts();
    this.onOpen();
    this.#draftCame();
  }

  /** Takes in what other tabs and programs have done. */
  async refresh() {
    const { name, loaded } = this;
    await this.strip.refresh();
    if (loaded) await this.store.load(name).then(() => this.#changed(name));
  }

  /** @param {string | null} id */
  select(id) {
    this.selected = id;
    this.onChange();
  }

  /** @param {Labels} after @param {string | null} [selected] */
  commit(after, selected = this.selected) {
    this.history = {
      undo: [...this.history.undo, { name: this.name, before: this.labels, after }],
      redo: [],
    };
    this.selected = selected;
    this.#set(this.name, after);
  }

  /** Undoes or redoes the last step, on whichever image it was. @param {"undo" | "redo"} way */
  async travel(way) {
    const step = this.history[way].pop();
    if (!step) return;
    const { name, before, after } = step;
    this.history[way === "undo" ? "redo" : "undo"].push({ name, before: after, after: before });
    const now = this.store.get(name);
    this.selected = null;
    this.#set(name, same(now, after) ? { ...before } : merge(after, before, now));
    if (name !== this.name) await this.open(name);
    else this.#draftCame();
  }

  /** @param {string} name @param {Labels} labels */
  #set(name, labels) {
    const reopened = this.store.get(name).done && !labels.done;
    this.store.set(name, labels);
    this.#changed(name);
    if (reopened && this.loaded) this.#wantDrafts();
  }

  #wantDrafts() {
    const own = this.loaded && !this.labels.done ? [this.name] : [];
    this.drafts.want([...own, ...this.strip.toDo().slice(0, AHEAD)]);
  }

  #draftCame() {
    this.#update();
    if (!this.part) this.select(this.rows.find((part) => part.suggested)?.id ?? null);
  }

  /** @param {string} name */
  #changed(name) {
    const { done, entities, revision } = this.store.get(name);
    this.strip.mark(name, done ? "done" : entities.length || revision ? "started" : "new");
    if (name === this.name) this.#update();
  }

  #update() {
    const draft = this.drafts.get(this.name);
    this.scene = this.loaded
      ? withSuggestions(this.labels, typeof draft === "object" ? draft : null)
      : { things: [], links: [] };
    this.onChange();
  }
}
