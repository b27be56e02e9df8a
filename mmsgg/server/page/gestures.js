// The pointer on the image: a drag draws, moves or resizes, a click selects, and a Shift-click joins.

import { dataOf } from "./dom.js";
import { around } from "./scene.js";
import { drag } from "./stage.js";

/** @import {Commands} from "./commands.js" */
/** @import {Box, Point} from "./scene.js" */

// In screen pixels. Anything shorter is a click, and anything thinner is no box.
const LEAST_DRAG = 4;

/** @param {Commands} commands */
export function addGestures(commands) {
  const { session, stage } = commands;
  // Only a box that was clicked moves. A drag inside any other, even a new one, draws.
  /** @type {string | null} */
  let clicked = null;

  /** @param {PointerEvent} event */
  const grabs = (event) =>
    clicked !== null && clicked === session.selected && stage.thingsAt(event).includes(clicked);

  /** Clicking again goes on to the next larger box at that place.
   * @param {string[]} ids @param {boolean} joins */
  function click(ids, joins) {
    const others = ids.filter((id) => id !== session.selected);
    if (joins && others.length) return commands.join(others[0]);
    clicked =
      ids[(ids.indexOf(clicked === session.selected ? `${clicked}` : "") + 1) % ids.length] ?? null;
    session.select(clicked);
  }

  stage.dragPans = false;
  stage.surface.addEventListener("pointermove", (event) => {
    if (!event.buttons) stage.root.classList.toggle("moving", grabs(event));
  });
  stage.surface.addEventListener("pointerdown", (press) => {
    if (stage.pans(press) || !session.loaded) return;
    const [ids, start, { outline }] = [stage.thingsAt(press), stage.pointOf(press), session];
    const sides = dataOf(press, "sides") ?? (grabs(press) ? "0123" : null);
    const thing = sides ? session.scene.things.find(({ id }) => id === session.selected) : null;
    /** @type {Box | null} */
    let box = null;
    const move = (/** @type {PointerEvent} */ event) => {
      const far = Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY);
      if (!box && far < LEAST_DRAG) return;
      const from = thing?.bbox ?? around(...start);
      box = dragged(from, sides ?? "23", start, stage.pointOf(event), stage.size);
      stage.handled = box;
      stage.draw();
    };
    drag(press, move, ({ type }) => {
      const thin = box && Math.min(box[2] - box[0], box[3] - box[1]) * stage.scale < LEAST_DRAG;
      if (type === "pointercancel" || thin || outline !== session.outline) session.onChange();
      else if (!box) click(ids, press.shiftKey);
      else if (thing) commands.changeThing(thing, { bbox: box });
      else commands.addBox(box);
      if (box) clicked = thing && clicked ? session.selected : null;
    });
  });
}

/** A box after some of its sides have followed the pointer. It stays inside the image.
 * @param {Box} box @param {string} sides @param {Point} start @param {Point} end @param {Point} size */
function dragged(box, sides, start, end, size) {
  const clamp = (/** @type {number[]} */ ...[low, value, high]) =>
    Math.max(low, Math.min(value, high));
  const moved = box.map((value, side) => {
    const axis = side % 2;
    let by = sides.includes(`${side}`) ? end[axis] - start[axis] : 0;
    if (sides.length === 4) by = clamp(-box[axis], by, size[axis] - box[axis + 2]);
    return clamp(0, value + by, size[axis]);
  });
  return around(...moved);
}
