// Label: the list of images, the image and the panel, joined to one session.

import { coalesced, pixels } from "./api.js";
import { Commands } from "./commands.js";
import { byId, dataOf, fill, notify } from "./dom.js";
import { isLink } from "./edits.js";
import { addGestures } from "./gestures.js";
import { zoomKeys } from "./keys.js";
import { Names } from "./names.js";
import { drawReview } from "./review.js";
import { light, partners } from "./scene.js";
import { Session } from "./session.js";
import { Stage } from "./stage.js";

/** @import {ModelInfo} from "./api.js" */
/** @import {Shortcut} from "./keys.js" */

/** @type {Record<string, [number, number]>} */
const ARROWS = { "←": [-1, 0], "→": [1, 0], "↑": [0, -1], "↓": [0, 1] };

/** @param {Commands} c @returns {Record<string, Shortcut>} by the buttons' `data-do` */
function shortcutsOf(c) {
  const arrows = (/** @type {string} */ held) =>
    Object.keys(ARROWS)
      .map((arrow) => `${held}+${arrow}`)
      .join(" ");
  const nudge = (/** @type {string} */ key) =>
    c.nudge(...ARROWS[key.slice(-1)], key.startsWith("Alt"));
  return {
    down: ["↓ J", "Next row", () => c.step(1)],
    up: ["↑ K", "Previous row", () => c.step(-1)],
    accept: ["A", "Accept the suggestion", () => c.accept()],
    acceptAll: ["Shift+A", "Accept all", () => c.acceptAll()],
    more: [
      "M",
      "More suggestions, the less likely ones",
      () => c.session.drafts.lengthen(c.session.name),
    ],
    remove: ["X Delete Backspace", "Reject, or delete", () => c.remove()],
    rename: ["R", "Rename the box or the predicate", () => c.rename()],
    flip: ["F", "Flip the relation", () => c.flip()],
    ends: [
      "S O",
      "Select its subject, or its object",
      (key) => c.selectEnd(key === "S" ? "from" : "to"),
    ],
    box: ["B", "New box; or drag on the image", () => c.session.loaded && c.addBox()],
    join: ["C", "Join the box to another; or Shift-click that", () => c.join()],
    move: [arrows("Shift"), "Move the box; or click it, then drag", nudge],
    resize: [arrows("Alt"), "Resize it; or drag a handle", nudge],
    deselect: ["Esc", "Select nothing", () => c.session.select(null)],
    zoom: ["Z", "Zoom to the selection. To pan, drag with Space held", () => c.zoomToSelection()],
    hide: ["H", "Hide or show the other boxes", () => c.stage.root.classList.toggle("solo")],
    done: ["D", "Done, and on to the next", () => c.finish(false)],
    nothing: ["N", "Nothing here, and on to the next", () => c.finish(true)],
    reopen: ["", "", () => c.reopen()],
    previous: ["←", "Previous image", () => c.turn(-1)],
    next: ["→", "Next image", () => c.turn(1)],
    undo: ["Ctrl+Z U", "Undo", () => c.session.travel("undo")],
    redo: ["Ctrl+Shift+Z Ctrl+Y", "Redo", () => c.session.travel("redo")],
    names: ["V", "List and add names", () => c.names.openSheet()],
  };
}

export class LabelView {
  stage = new Stage(byId("label-stage"));

  /** @param {ModelInfo} model @param {string} folder */
  constructor(model, folder) {
    const session = new Session(folder);
    const names = new Names(model, () => this.renewDrafts());
    const commands = new Commands(session, this.stage, names);
    const shortcuts = shortcutsOf(commands);
    this.session = session;
    this.shortcuts = [...Object.values(shortcuts), ...zoomKeys(this.stage)];
    session.onOpen = () => this.#showImage();
    session.onChange = () => this.#draw();
    session.onSaved = coalesced(() => names.refresh().catch(() => {}));
    session.onSaved();
    addGestures(commands);
    this.stage.onPoint = (id) => this.#light(id, true);
    byId("label").addEventListener("click", (event) =>
      shortcuts[dataOf(event, "do") ?? ""]?.[2](""),
    );
    const rows = byId("rows");
    rows.addEventListener("click", (event) => {
      const id = dataOf(event, "id");
      if (id && event.shiftKey) commands.join(id);
      else if (id) session.select(id);
      if (id && event.detail === 2) commands.rename();
    });
    // Not on pointerover: a row that slides under a resting pointer must not take the light.
    rows.addEventListener("pointermove", (event) => this.#light(dataOf(event, "id")));
    rows.addEventListener("pointerleave", () => this.#light(null));
    addEventListener("focus", () => byId("label").hidden || session.refresh().catch(() => {}));
  }

  /** @param {string} name by default the image that was open, or the first that is not done */
  async enter(name) {
    const { strip } = this.session;
    if (!strip.states.has(name)) await strip.refresh();
    if (byId("label").hidden) return;
    const chosen = name || this.session.name || (strip.toDo()[0] ?? [...strip.states.keys()][0]);
    if (chosen) await this.session.open(chosen);
    else notify("The folder has no images yet. Add some, and reload the page.");
  }

  renewDrafts() {
    this.session.drafts.renew();
  }

  #showImage() {
    const { name, loaded } = this.session;
    const { width, height } = loaded ? this.session.labels : { width: 1, height: 1 };
    fill(byId("image-name"), name);
    this.stage.open(loaded ? pixels(name) : "", [width, height]);
  }

  #draw() {
    const { part, scene } = this.session;
    this.stage.handled = part && !isLink(part) ? part.bbox : null;
    this.stage.show(scene);
    drawReview(this.session);
    this.#light(null);
  }

  /** Lights what is pointed at, or else the selection. On the image, the selection stays lit, since
   * the keys act on it. @param {string | null} id */
  #light(id, onImage = false) {
    const { scene, part } = this.session;
    const selection = partners(scene, part?.id ?? null);
    const pointed = onImage && part && id ? selection.add(id) : partners(scene, id);
    this.stage.light(id ? pointed : selection);
    light(byId("rows"), new Set(id ? [id] : []));
  }
}
