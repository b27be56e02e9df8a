// The folder's classes and predicates: asking for one, and the sheet that lists them.

import { ask } from "./api.js";
import { byId, causeOf, counted, dialog, fill, h, input, listed } from "./dom.js";
import { pick } from "./picker.js";

/** @import {ModelInfo} from "./api.js" */
/** @typedef {"classes" | "predicates"} Kind */

const ROUTE = "v1/folder/names";
const KINDS = /** @type {const} */ (["classes", "predicates"]);

export class Names {
  /** Each name with its number of uses.
   * @type {Record<Kind, [string, number][]> & {listed_only: boolean}} */
  #folder = { classes: [], predicates: [], listed_only: false };
  /** @type {Record<Kind, string[]>} */
  #recent = { classes: [], predicates: [] };
  #model;

  /** @param {ModelInfo} model @param {() => void} onChange is called after a change in the sheet */
  constructor(model, onChange) {
    this.#model = model;
    this.onChange = onChange;
    for (const kind of KINDS) {
      const field = input(`add-${kind}`);
      field.onchange = async () => {
        if (await this.#change({ kind, add: listed(field.value) })) field.value = "";
      };
    }
    const only = input("listed-only");
    only.onchange = () => this.#change({ listed_only: only.checked });
  }

  async refresh() {
    this.#folder = await ask(ROUTE);
  }

  /** Offers the last names used, then the folder's commonest, then the model's.
   * @param {Kind} kind @param {string} title */
  async choose(kind, title) {
    const uses = new Map(this.#folder[kind].toSorted((a, b) => b[1] - a[1]));
    const others = this.#folder.listed_only ? [] : this.#model[kind];
    const choices = [...new Set([...this.#recent[kind], ...uses.keys(), ...others])].map((name) => {
      const count = uses.get(name);
      return { value: name, text: name, hint: count ? counted(count, "use") : "" };
    });
    const name = await pick(title, choices);
    if (name) this.#recent[kind] = [...new Set([name, ...this.#recent[kind]])].slice(0, 3);
    return name;
  }

  async openSheet() {
    await this.refresh();
    this.#show();
    dialog("names").showModal();
  }

  /** @param {{kind?: Kind, add?: string[], remove?: string[], listed_only?: boolean}} json */
  async #change(json) {
    try {
      this.#folder = await ask(ROUTE, { json });
    } catch (error) {
      fill(byId("names-error"), causeOf(error));
      return false;
    }
    this.#show();
    this.onChange();
    return true;
  }

  #show() {
    for (const kind of KINDS) {
      const chips = this.#folder[kind].map(([name, uses]) => {
        const onclick = () => this.#change({ kind, remove: [name] });
        const end = uses
          ? h("span", { className: "quiet" }, `${uses}`)
          : h("button", { className: "plain", ariaLabel: `Remove ${name}`, onclick }, "×");
        return h("span", { className: "chip" }, name, end);
      });
      fill(byId(`names-${kind}`), ...chips);
    }
    input("listed-only").checked = this.#folder.listed_only;
    fill(byId("names-error"));
  }
}
