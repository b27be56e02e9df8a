// Opens the view that the address names.

import { ask } from "./api.js";
import { byId, notify } from "./dom.js";
import { listen, showKeys, zoomKeys } from "./keys.js";
import { LabelView } from "./label.js";
import * as search from "./search.js";
import { TeachView } from "./teach.js";
import * as tryView from "./try.js";

/** @import {Shortcut} from "./keys.js" */
/** @typedef {{enter?: (detail: string) => unknown, shortcuts?: Shortcut[]}} View */

const NAMES = ["try", "label", "teach", "search"];

addEventListener("unhandledrejection", ({ reason }) => notify(reason));

/** @type {import("./api.js").ModelInfo} */
const model = await ask("v1/model");
/** @type {Record<string, View>} */
const views = {
  try: {
    shortcuts: [
      ["O", "Open an image; or drop or paste one", tryView.chooseFile],
      ...zoomKeys(tryView.stage),
    ],
  },
};
tryView.setUp(model);
if (model.folder) {
  const label = new LabelView(model, model.folder);
  const teach = new TeachView(() => {
    label.renewDrafts();
    tryView.offerTaught();
  });
  Object.assign(views, { label, search, teach: { enter: () => teach.update() } });
}

let current = "";

function route() {
  const [name, detail = ""] = location.hash.slice(1).split("/");
  current = NAMES.includes(name) ? name : model.folder ? "label" : "try";
  const shown = views[current] ? current : "no-folder";
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== shown;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${current}` ? "page" : null;
  }
  views[current]?.enter?.(decodeURIComponent(detail));
}

/** @returns {Shortcut[]} */
const shortcuts = () => [
  ...(views[current]?.shortcuts ?? []),
  ["1 2 3 4", "Try, Label, Teach, Search", (key) => location.assign(`#${NAMES[Number(key) - 1]}`)],
  ["?", "This list", () => showKeys(shortcuts())],
];

listen(shortcuts);
byId("show-keys").onclick = () => showKeys(shortcuts());
addEventListener("hashchange", route);
route();
