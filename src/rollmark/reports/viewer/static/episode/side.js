// One side of the panel: an episode, whose steps are loaded as they are shown.
"use strict";

const KEPT_OBSERVATIONS = 4;

/** Step `header.steps` is the end: the final observation, and after a fault the action that failed. */
class Side {
  static async load(index, item) {
    return new Side(index, item, await itemAt(index, item));
  }

  constructor(index, item, header) {
    this.index = index;
    this.item = item;
    this.header = header;
    this.end = header.steps;
    // A sample leaves out the middle of a long episode, and a damaged folder may lack all of its steps.
    this.firstLeftOut = header.first_step_left_out ?? header.rewards.length;
    this.leftOut = header.steps - header.rewards.length;
    this.parsed = new Map();
  }

  get hasFault() {
    return this.header.score === null;
  }

  get hasChat() {
    return this.header.turns.length > 0;
  }

  /** Harbor's trials have turns and no steps. */
  get isTrial() {
    return this.index.overview.kind === "harbor";
  }

  isLeftOut(step) {
    return step >= this.firstLeftOut && step < this.firstLeftOut + this.leftOut;
  }

  positionOf(step) {
    return step < this.firstLeftOut ? step : step - this.leftOut;
  }

  rewardAt(step) {
    return this.isLeftOut(step) ? undefined : this.header.rewards[this.positionOf(step)];
  }

  /** The observation, the action and the reward that the env sent are JSON text. Null if there is no such step. */
  async stepAt(step) {
    if (step < 0 || step > this.end || this.isLeftOut(step)) return null;
    if (step === this.end)
      return { observation: this.header.final_observation, action: this.header.failed_action };
    const [observation, action, sent] = await itemAt(this.index, this.item + 1 + this.positionOf(step));
    return { observation, action, sent, reward: this.rewardAt(step) };
  }

  async observationAt(step) {
    return observationText((await this.stepAt(step))?.observation ?? null);
  }

  /** Null if no observation was recorded there. The latest few are kept, since a picture is slow to read. */
  async fieldsAt(step) {
    if (this.parsed.has(step)) return this.parsed.get(step);
    const text = await this.observationAt(step);
    const fields = text === null ? null : ownFields(parseJson(text));
    this.parsed.set(step, fields);
    if (this.parsed.size > KEPT_OBSERVATIONS) {
      const [oldest] = this.parsed.keys();
      this.parsed.delete(oldest);
    }
    return fields;
  }
}

/** Those of an observation or an action. OpenEnv gives each a `metadata`, which is mostly empty. */
function ownFields(value) {
  const fields = fieldsOf(value);
  if (fields.has("metadata") && isEmpty(fields.get("metadata"))) fields.delete("metadata");
  return fields;
}

const isSameJson = (a, b) => a === b || (a != null && b != null && isSame(parseJson(a), parseJson(b)));
