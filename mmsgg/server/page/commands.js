// What the keys, the buttons and the pointer can do while labelling.

import { notify } from "./dom.js";
import * as edits from "./edits.js";
import { isLink } from "./edits.js";
import { pick } from "./picker.js";
import { area, around, centre } from "./scene.js";

/** @import {Names} from "./names.js" */
/** @import {Box, Link, Thing} from "./scene.js" */
/** @import {Session} from "./session.js" */
/** @import {Stage} from "./stage.js" */

export class Commands {
  /** @param {Session} session @param {Stage} stage @param {Names} names */
  constructor(session, stage, names) {
    this.session = session;
    this.stage = stage;
    this.names = names;
  }

  get #thing() {
    const { part } = this.session;
    return part && !isLink(part) ? part : null;
  }

  get #link() {
    const { part } = this.session;
    return part && isLink(part) ? part : null;
  }

  /** Edits the selected part, and selects the one that takes its place in the list.
   * @param {typeof edits.remove} edit @param {Thing | Link | undefined} part */
  #decide(edit, part) {
    if (!part) return;
    const { session } = this;
    const at = session.rows.findIndex((row) => row.id === part.id);
    session.commit(edit(session.labels, part), null);
    const peers = session.rows.filter((row) => row.suggested === part.suggested);
    const next = session.rows[at];
    session.select((peers.includes(next) ? next : peers.at(part.suggested ? 0 : -1))?.id ?? null);
  }

  accept() {
    if (this.session.part?.suggested) this.#decide(edits.accept, this.session.part);
  }

  acceptAll() {
    const suggested = this.session.rows.filter((part) => part.suggested);
    if (suggested.length)
      this.session.commit(suggested.reduce(edits.accept, this.session.labels), null);
  }

  remove() {
    this.#decide(edits.remove, this.session.part);
  }

  /** @param {number} step */
  step(step) {
    const { rows, selected } = this.session;
    const at = rows.findIndex((part) => part.id === selected);
    this.session.select(
      rows.at((Math.max(at, step < 0 ? 0 : -1) + step) % rows.length)?.id ?? null,
    );
  }

  /** @param {"from" | "to"} end */
  selectEnd(end) {
    if (this.#link) this.session.select(this.#link[end].id);
  }

  /** Waits for an answer, which is void if the labels have changed from elsewhere meanwhile.
   * @param {Promise<string | null>} question */
  async #answer(question) {
    const [before, answer] = [this.session.outline, await question];
    if (this.session.outline === before) return answer;
    notify("The labels changed meanwhile. Please try again.");
    return null;
  }

  async rename() {
    const [link, thing] = [this.#link, this.#thing];
    if (link) {
      const title = `${link.from.name} … ${link.to.name}`;
      const name = await this.#answer(this.names.choose("predicates", title));
      if (name) this.#changeLink(link, { name });
    } else if (thing) {
      const label = await this.#answer(this.names.choose("classes", `Rename ${thing.name}`));
      if (label) this.changeThing(thing, { label });
    }
  }

  flip() {
    if (this.#link) this.#changeLink(this.#link, { from: this.#link.to, to: this.#link.from });
  }

  /** @param {Link} link @param {Partial<Link>} change */
  #changeLink(link, change) {
    const labels = edits.changeLink(this.session.labels, link, change);
    if (link.suggested) this.#decide(() => labels, link);
    else this.session.commit(labels);
  }

  /** @param {Thing} thing @param {{label?: string, bbox?: Box}} change */
  changeThing(thing, change) {
    const labels = edits.changeThing(this.session.labels, thing, change);
    this.session.commit(labels, thing.suggested ? `e${labels.entities.length - 1}` : thing.id);
  }

  /** Asks what is in a new box. @param {Box} [bbox] by default, one in the middle of the view */
  async addBox(bbox = this.#middle()) {
    const { session, stage } = this;
    stage.handled = bbox;
    stage.draw();
    const label = await this.names.choose("classes", "What is in this box?");
    if (label)
      session.commit(
        edits.addBox(session.labels, { label, bbox }),
        `e${session.labels.entities.length}`,
      );
    else session.onChange();
  }

  /** @returns {Box} */
  #middle() {
    const { left, top, right, bottom } = this.stage.root.getBoundingClientRect();
    const [clientX, clientY] = centre([left, top, right, bottom]);
    const point = this.stage.pointOf({ clientX, clientY });
    const [x, y] = point.map((value, axis) => Math.max(0, Math.min(value, this.stage.size[axis])));
    const half = 50 / this.stage.scale;
    return [x - half, y - half, x + half, y + half];
  }

  /** Relates the selected box to another. @param {string | null} [id] by default, it asks which */
  async join(id) {
    const [from, { session, stage }] = [this.#thing, this];
    if (!from) return notify("Select the subject's box first.");
    const others = session.scene.things.filter((thing) => thing.id !== from.id);
    if (!others.length) return notify("A relation needs a second box.");
    const choices = others.map((thing) => ({ value: thing.id, text: thing.name }));
    const show = (/** @type {string} */ other) => stage.light(new Set([from.id, other]));
    const chosen = id ?? (await this.#answer(pick(`Join ${from.name} to`, choices, show)));
    const to = others.find((thing) => thing.id === chosen);
    if (to) show(to.id);
    const predicate =
      to && (await this.#answer(this.names.choose("predicates", `${from.name} … ${to.name}`)));
    if (!to || !predicate) return session.onChange();
    const labels = edits.join(session.labels, from, predicate, to);
    session.commit(labels, `r${labels.relations.length - 1}`);
  }

  /** Moves the selected box by a few screen pixels or, to resize it, only its far corner.
   * @param {number} dx @param {number} dy @param {boolean} resize */
  nudge(dx, dy, resize) {
    const thing = this.#thing;
    if (!thing) return;
    const by = [resize ? 0 : dx, resize ? 0 : dy, dx, dy].map((d) => (4 * d) / this.stage.scale);
    const bbox = /** @type {Box} */ (thing.bbox.map((value, i) => value + by[i]));
    const [width, height] = this.stage.size;
    const inside = bbox[0] < width - 1 && bbox[1] < height - 1 && bbox[2] > 1 && bbox[3] > 1;
    if (area(bbox) >= 1 && inside) this.changeThing(thing, { bbox });
  }

  /** Zooms to the selection or, without one, out again. */
  zoomToSelection() {
    const boxes = this.#link ? [this.#link.from, this.#link.to] : this.#thing && [this.#thing];
    this.stage.fit(boxes ? around(...boxes.flatMap((thing) => thing.bbox)) : undefined);
  }

  /** Marks the image as done, and opens the next that is not.
   * @param {boolean} empty it was said to have nothing */
  finish(empty) {
    const { session } = this;
    if (!session.loaded) return;
    const { labels } = session;
    if (empty && labels.entities.length) return notify("This image has labels. Delete them first.");
    // A slip of the finger must not teach that an image is empty.
    if (!empty && !labels.entities.length && !labels.done) {
      return notify("Nothing is accepted yet. If the image has nothing to label, press N.");
    }
    if (!labels.done) session.commit({ ...labels, done: true }, null);
    const [next] = session.strip.toDo();
    if (next) session.open(next);
    else notify("Every image is done. Now teach the model.");
  }

  reopen() {
    this.session.commit({ ...this.session.labels, done: false });
  }

  /** @param {number} step */
  turn(step) {
    const name = this.session.strip.neighbour(step);
    if (name) this.session.open(name);
  }
}
