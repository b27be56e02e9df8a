// Keyboard shortcuts, and the sheet that lists them.

import { byId, dialog, fill, h } from "./dom.js";

/**
 * A command's keys, as in "Ctrl+Z" or "J ↓"; what the sheet says of it, if anything; and the command.
 * @typedef {[keys: string, help: string, run: (key: string) => unknown]} Shortcut
 */

/** @type {Record<string, string>} */
const NAMES = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", Escape: "Esc" };

/** @param {KeyboardEvent} event */
function nameOf({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  // Shift is a part of typing "?" or "+", and on some keyboards a digit.
  const shifted = shiftKey && /^[a-z]/i.test(key);
  const name = NAMES[key] ?? (key.length === 1 ? key.toUpperCase() : key);
  return [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shifted && "Shift", name]
    .filter(Boolean)
    .join("+");
}

/** @param {() => Shortcut[]} current the shortcuts of the view that is open */
export function listen(current) {
  // Or Space, which pans, would press the last clicked button again.
  addEventListener("click", ({ detail, target }) => {
    if (detail && target instanceof Element) target.closest("button")?.blur();
  });
  addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (
      !(target instanceof Element) ||
      event.defaultPrevented ||
      document.querySelector("dialog[open]")
    )
      return;
    if (target.matches("input, select"))
      return key === "Escape" && /** @type {HTMLElement} */ (target).blur();
    const name = nameOf(event);
    const shortcut = current().find(([keys]) => keys.split(" ").includes(name));
    if (!shortcut) return;
    event.preventDefault();
    // A key that is held a moment too long must not decide on rows or images that nobody has seen.
    if (event.repeat && /^([ADNX]|Delete|Backspace)$/.test(name)) return;
    shortcut[2](name);
  });
}

/** @param {Shortcut[]} shortcuts */
export function showKeys(shortcuts) {
  const rows = shortcuts.flatMap(([keys, help]) =>
    help
      ? [h("dt", {}, ...keys.split(" ").map((key) => h("kbd", {}, key))), h("dd", {}, help)]
      : [],
  );
  fill(byId("key-list"), ...rows);
  dialog("keys").showModal();
}

/** @param {import("./stage.js").Stage} stage @returns {Shortcut[]} */
export const zoomKeys = (stage) => [
  ["+ -", "Zoom; so does the wheel", (key) => stage.zoom(key === "-" ? 1 / 1.5 : 1.5)],
  ["=", "", () => stage.zoom(1.5)],
  ["0", "Fit the image", () => stage.fit()],
];
