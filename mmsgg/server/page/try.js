// Try: one photograph beside its graph.

import { ask, coalesced, send } from "./api.js";
import { drawDiagram, MAX_LINKS } from "./diagram.js";
import { byId, causeOf, counted, dataOf, fill, h, input, listed, notify } from "./dom.js";
import { light, partners, sceneOf } from "./scene.js";
import { Stage } from "./stage.js";

/** @import {ModelInfo} from "./api.js" */
/** @import {Graph} from "./scene.js" */

const TYPING_PAUSE_MS = 450;

export const stage = new Stage(byId("try-stage"));
/** @type {File | null} */
let file = null;
/** What is on show, and the request that gave it. @type {{graph: Graph, body: FormData} | null} */
let shown = null;
let [preview, typing] = ["", 0];

/** The slider is finer near zero, where most models' scores lie. At zero, the model chooses. */
const threshold = () => Number(((input("threshold").valueAsNumber / 100) ** 2).toPrecision(2));

/** @param {File} image */
function request(image) {
  const body = new FormData();
  body.set("image", image);
  body.set("remember", "true");
  for (const name of ["masks", "taught"]) if (input(name).checked) body.set(name, "true");
  for (const name of ["classes", "predicates"]) {
    const words = listed(input(name).value);
    if (words.length) body.set(name, JSON.stringify(words));
  }
  // Who names a class wants to see it, related or not.
  if (body.has("classes")) body.set("all_entities", "true");
  if (threshold()) body.set("threshold", `${threshold()}`);
  return body;
}

const update = coalesced(async () => {
  const [image, result] = [file, byId("result")];
  if (!image) return;
  result.ariaBusy = "true";
  try {
    const body = request(image);
    /** @type {Graph} */
    const graph = await ask("v1/predict", { body });
    const scene = sceneOf(graph);
    const diagram = await drawDiagram(scene);
    if (image !== file) return;
    shown = { graph, body };
    stage.size = [graph.width, graph.height];
    stage.show(scene);
    const cut = scene.links.length > MAX_LINKS ? `; the best ${MAX_LINKS} are drawn` : "";
    const things = counted(scene.things.length, "entity", "entities");
    fill(byId("summary"), `${things}, ${counted(scene.links.length, "relation")}${cut}`);
    const empty = "Nothing found. Try other words, or a low threshold.";
    fill(byId("diagram"), diagram ?? h("p", { className: "quiet" }, empty));
    fill(byId("try-error"));
    point(null);
  } catch (error) {
    fill(byId("try-error"), causeOf(error));
  } finally {
    result.ariaBusy = "false";
  }
});

/** @param {File | undefined} image */
async function open(image) {
  if (!image) return;
  location.hash = "try";
  try {
    const pixels = await (await send("v1/preview", { body: image })).blob();
    const { width, height } = await createImageBitmap(pixels);
    URL.revokeObjectURL(preview);
    [file, shown, preview] = [image, null, URL.createObjectURL(pixels)];
    byId("drop").hidden = true;
    byId("options").hidden = byId("result").hidden = false;
    for (const id of ["diagram", "summary", "try-error"]) fill(byId(id));
    stage.show({ things: [], links: [] });
    stage.open(preview, [width, height]);
    update();
  } catch (error) {
    notify(`${image.name}: ${causeOf(error)}`);
  }
}

/** @param {string | null} id */
function point(id) {
  const ids = partners(stage.scene, id);
  stage.light(ids);
  light(byId("diagram"), ids);
}

/** @param {Blob} content @param {string} suffix */
function download(content, suffix) {
  const href = URL.createObjectURL(content);
  h("a", { href, download: `${file?.name}${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const chooseFile = () => input("file").click();

/** Offers the model that Teach has made. */
export function offerTaught() {
  byId("use-taught").hidden = false;
  update();
}

/** @param {ModelInfo} model */
export function setUp(model) {
  for (const kind of /** @type {const} */ (["classes", "predicates"])) {
    const examples = model[kind].slice(0, 3).join(", ");
    const any = kind === "classes" ? "person, coffee cup" : "holding, next to";
    input(kind).placeholder = model.open_vocabulary ? `Any words: ${any}` : `All, or: ${examples}`;
  }
  byId("options").addEventListener("input", ({ target }) => {
    fill(byId("threshold-text"), `${threshold() || "auto"}`);
    clearTimeout(typing);
    const isText = target instanceof HTMLInputElement && target.type === "text";
    typing = setTimeout(update, isText ? TYPING_PAUSE_MS : 0);
  });
  stage.onPoint = point;
  for (const type of ["pointerover", "focusin"]) {
    byId("diagram").addEventListener(type, (event) => point(dataOf(event, "id")));
  }
  for (const type of ["pointerleave", "focusout"]) {
    byId("diagram").addEventListener(type, () => point(null));
  }
  byId("save-graph").onclick = () =>
    shown && download(new Blob([JSON.stringify(shown.graph)]), ".json");
  byId("save-drawing").onclick = async () =>
    shown && download(await (await send("v1/draw", { body: shown.body })).blob(), ".png");
  acceptFiles();
}

function acceptFiles() {
  for (const button of document.querySelectorAll(".choose"))
    button.addEventListener("click", chooseFile);
  input("file").onchange = () => {
    open(input("file").files?.[0]);
    input("file").value = "";
  };
  addEventListener("paste", (event) => open(event.clipboardData?.files[0]));
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    event.preventDefault();
    open(event.dataTransfer?.files[0]);
  });
}
