// The panel beside the image: its suggestions and labels as rows, and what can be done with one.

import { byId, fill, h } from "./dom.js";
import { isLink } from "./edits.js";

/** @import {Link, Thing} from "./scene.js" */
/** @import {Session} from "./session.js" */

/** @param {string} command @param {string} text @param {string} key */
function button(command, text, key, className = "") {
  const element = h("button", { className }, `${text} `, h("kbd", {}, key));
  element.dataset.do = command;
  return element;
}

/** @param {Thing} thing */
function chip({ name, colour, label }) {
  const element = h("span", { className: "name clip", title: label }, name);
  element.style.setProperty("--colour", colour);
  return element;
}

/** @param {Thing | Link} part */
export function row(part) {
  const words = isLink(part)
    ? [chip(part.from), h("span", { className: "clip" }, part.name), chip(part.to)]
    : [chip(part)];
  const score = part.suggested && h("span", { className: "score" }, part.score?.toFixed(2));
  return h("div", { className: part.suggested ? "row suggested" : "row" }, ...words, score);
}

/** A row that can be selected. @param {Thing | Link} part @param {string | null} selected */
function option(part, selected) {
  const element = Object.assign(row(part), {
    role: "option",
    ariaSelected: `${part.id === selected}`,
  });
  element.dataset.id = part.id;
  return element;
}

/** @param {Session} session @param {string} title @param {(Thing | Link)[]} parts
 * @param {string} empty what to say in place of no rows @param {(Node | false)[]} tools */
function section({ selected }, title, parts, empty, tools = []) {
  const count = h("span", { className: "quiet grow" }, `${parts.length || ""}`);
  return h(
    "section",
    {},
    h("div", { className: "line" }, h("h2", {}, title), count, ...tools),
    parts.length
      ? h(
          "div",
          { role: "listbox", ariaLabel: title },
          ...parts.map((part) => option(part, selected)),
        )
      : h("p", { className: "quiet" }, empty),
  );
}

/** @param {Session} session */
function sections(session) {
  if (!session.loaded) return [h("p", { className: "error" }, session.fault)];
  const { rows, labels } = session;
  const [suggested, own] = [true, false].map((is) =>
    rows.filter((part) => !!part.suggested === is),
  );
  const draft = session.drafts.get(session.name) ?? "The model is looking…";
  const tools = [
    button("more", "More", "M", "plain"),
    suggested.length > 0 && button("acceptAll", "Accept all", "⇧A", "plain"),
  ];
  return [
    labels.done
      ? h("p", { className: "finished" }, own.length ? "Done" : "Done, with nothing to label")
      : section(
          session,
          "Suggestions",
          suggested,
          typeof draft === "string" ? draft : "None left.",
          tools,
        ),
    section(session, "Relations", own.filter(isLink), "Click a box, then Shift-click another."),
    section(
      session,
      "Boxes",
      own.filter((part) => !isLink(part)),
      "Drag on the image to draw one.",
    ),
  ];
}

/** @param {Thing | Link | undefined} part */
function actions(part) {
  if (!part) return [];
  return [
    part.suggested && button("accept", "Accept", "A", "accept"),
    button("remove", part.suggested ? "Reject" : "Delete", "X"),
    button("rename", "Rename", "R"),
    isLink(part) ? button("flip", "Flip", "F") : button("join", "Join", "C"),
  ];
}

/** @param {Session} session */
export function drawReview(session) {
  fill(byId("rows"), ...sections(session));
  fill(byId("actions"), ...actions(session.part));
  byId("rows").querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  const labels = session.loaded ? session.labels : null;
  const states = {
    nothing: { hidden: !!labels?.done, disabled: !labels || labels.entities.length > 0 },
    reopen: { hidden: !labels?.done },
    done: { disabled: !labels },
    undo: { disabled: !session.history.undo.length },
    redo: { disabled: !session.history.redo.length },
  };
  for (const [command, state] of Object.entries(states)) {
    Object.assign(byId("label").querySelector(`[data-do=${command}]`) ?? {}, state);
  }
}
