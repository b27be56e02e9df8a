// Teach: starts and stops a lesson, and shows its progress and the scores of earlier ones.

import { ask } from "./api.js";
import { byId, causeOf, counted, fill, h, input, notify } from "./dom.js";

/**
 * @typedef {object} Lesson
 * @property {number} number
 * @property {number} trained
 * @property {number} held_out
 * @property {Record<string, number>} before
 * @property {Record<string, number>} after
 * @property {boolean} kept
 *
 * @typedef {object} Status
 * @property {{stage: string, step: number, steps: number} | null} progress
 * @property {string | null} error
 * @property {string | null} obstacle
 * @property {Lesson[]} lessons
 * @property {string | null} taught the better model's file
 */

const POLL_MS = 700;
const FEW_HELD_OUT = 20;
/** @type {Record<string, string>} */
const MEANINGS = {
  "R@20": "Of your relations, the share among its best 20 for the image",
  "mR@20": "The same, with every predicate counting equally",
};

/** @param {string} text */
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

/** @param {Lesson} lesson @param {string | null} taught */
function card({ number, trained, held_out, before, after, kept }, taught) {
  const scores = Object.keys(after).map((name) =>
    h(
      "div",
      { className: "score-pair" },
      h("h2", {}, name),
      h("span", { className: "quiet", title: "Before" }, before[name].toFixed(1), " → "),
      h("strong", { title: "After" }, after[name].toFixed(1)),
      h("p", { className: "quiet" }, MEANINGS[name]),
    ),
  );
  const verdict = kept
    ? "Suggestions switched to this model"
    : "Worse, so the earlier model stayed";
  const rough = held_out < FEW_HELD_OUT ? " With so few, the scores are rough." : "";
  return h(
    "section",
    { className: "card" },
    h(
      "div",
      { className: "line" },
      h("h3", { className: "grow" }, `Lesson ${number}`),
      h("span", { className: kept ? "good" : "quiet" }, verdict),
    ),
    h("div", { className: "line" }, ...scores),
    h(
      "p",
      { className: "quiet" },
      `It learnt from ${counted(trained, "image")}, and was scored on ${counted(held_out, "other")}.${rough}`,
    ),
    taught && h("code", {}, `mmsgg predict photo.jpg --model "${taught}"`),
  );
}

export class TeachView {
  /** @type {Status | null} */
  #status = null;
  #timer = 0;

  /** @param {() => void} onTaught is called when there is a new model */
  constructor(onTaught) {
    this.onTaught = onTaught;
    byId("start").onclick = () => this.update("POST");
    byId("stop").onclick = () => this.update("DELETE");
    this.update();
  }

  async update(method = "GET") {
    const before = this.#status;
    try {
      /** @type {Status} */
      const status = await ask("v1/folder/lesson", { method });
      this.#status = status;
      this.#draw(status, before);
      if (status.taught !== (before?.taught ?? null)) this.onTaught();
      if (before?.progress && !status.progress && byId("teach").hidden)
        notify("The lesson has ended. Teach has its result.");
    } catch (error) {
      fill(byId("teach-error"), causeOf(error));
    }
    clearTimeout(this.#timer);
    if (this.#status?.progress) this.#timer = setTimeout(() => this.update(), POLL_MS);
  }

  /** @param {Status} status @param {Status | null} before */
  #draw({ progress, error, obstacle, lessons, taught }, before) {
    Object.assign(input("start"), { hidden: !!progress, disabled: !!obstacle });
    byId("stop").hidden = byId("progress").hidden = !progress;
    document.querySelector("[href='#teach']")?.classList.toggle("running", !!progress);
    const steps = progress?.steps ? `, step ${progress.step} of ${progress.steps}` : "…";
    const idle = obstacle
      ? sentence(obstacle)
      : "Ready. A lesson takes a few minutes without a GPU.";
    fill(byId("stage"), progress ? progress.stage + steps : idle);
    if (progress?.steps)
      Object.assign(byId("progress"), { max: progress.steps, value: progress.step });
    else byId("progress").removeAttribute("value");
    fill(byId("teach-error"), error && sentence(error));
    if (lessons.length === before?.lessons.length) return;
    const best = lessons.findLast((lesson) => lesson.kept);
    fill(
      byId("lessons"),
      ...lessons.toReversed().map((each) => card(each, each === best ? taught : null)),
    );
  }
}
