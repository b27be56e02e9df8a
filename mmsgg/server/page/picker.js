// Asks for one of a list of names, or for a new one.

import { byId, dialog, fill, h, input } from "./dom.js";

/** @typedef {{value: string, text: string, hint?: string}} Choice */

const SHOWN = 9;

/** The choices that hold the typed text: equal ones first, then those that start with it.
 * @param {Choice[]} choices @param {string} typed @param {boolean} allowsNew */
function matches(choices, typed, allowsNew) {
  const wanted = typed.toLowerCase();
  const rank = (/** @type {Choice} */ { text }) => {
    const name = text.toLowerCase();
    return [name === wanted, name.startsWith(wanted), name.includes(` ${wanted}`)].indexOf(true);
  };
  const found = choices.filter((choice) => rank(choice) >= 0).sort((a, b) => rank(a) - rank(b));
  const isNew = allowsNew && typed && !(found.length && rank(found[0]) === 0);
  const added = isNew ? [{ value: typed, text: typed, hint: "new name" }] : [];
  return [...found.slice(0, allowsNew ? SHOWN : undefined), ...added];
}

/**
 * @param {string} title
 * @param {Choice[]} choices
 * @param {(value: string) => void} [onPoint] follows the highlight. With it, no name can be added.
 * @returns {Promise<string | null>} null if the question is dismissed
 */
export function pick(title, choices, onPoint) {
  const [box, text] = [dialog("picker"), input("picker-text")];
  let [shown, at] = [choices, 0];
  return new Promise((resolve) => {
    const answer = (/** @type {string | null} */ value) => {
      box.close();
      text.blur(); // A browser may leave the focus here for a moment, and swallow the next key.
      resolve(value);
    };
    const show = (position = 0) => {
      shown = matches(choices, text.value.trim(), !onPoint);
      at = (position + shown.length) % shown.length;
      const rows = shown.map(({ value, text: name, hint }, i) =>
        h(
          "div",
          {
            id: `choice-${i}`,
            role: "option",
            ariaSelected: `${i === at}`,
            onclick: () => answer(value),
          },
          h("span", { className: "grow clip" }, name),
          h("span", { className: "quiet" }, hint),
        ),
      );
      for (const [i, row] of rows.entries()) row.onpointermove = () => i !== at && show(i);
      fill(byId("choices"), ...rows);
      text.setAttribute("aria-activedescendant", `choice-${at}`);
      rows[at]?.scrollIntoView({ block: "nearest" });
      if (shown[at]) onPoint?.(shown[at].value);
    };
    text.oninput = () => show();
    text.onkeydown = (event) => {
      if (event.isComposing) return;
      if (event.key === "ArrowDown" || event.key === "ArrowUp")
        show(at + (event.key === "ArrowUp" ? -1 : 1));
      else if (event.key === "Enter" && shown[at]) answer(shown[at].value);
      else return;
      event.preventDefault();
    };
    box.oncancel = () => answer(null);
    box.onclick = ({ target }) => target === box && answer(null);
    fill(byId("picker-title"), title);
    text.value = "";
    box.showModal();
    show();
  });
}
