// How the states and verdicts of images and lists are shown.
import { html, nothing } from "./html.js";
import { adviceOnImage, adviceOnUncached, isInconclusive } from "./advice.js";
import { number } from "./format.js";
import { badge, explanation, note } from "./parts.js";

export function verdictBadge(verdict) {
  if (!verdict) return badge("idle", "not checked yet");
  if (verdict === "ok") return badge("good", "ok");
  return badge(isInconclusive(verdict) ? "warn" : "bad", verdict);
}

const stateTones = { ready: "good", warm: "good", warming: "warn", failed: "bad" };

export const stateBadge = (state) => badge(stateTones[state], state);

/** A list that is ready is green only if nothing else is wrong with it. */
export function listBadge({ list, problems }) {
  if (list.state !== "ready") return stateBadge(list.state);
  if (list.sourceError) return badge("bad", "edit rejected");
  if (problems > 0) return badge("warn", `ready, ${number(problems)} broken upstream`);
  return stateBadge(list.state);
}

export const placeText = ({ file, line }) => [file, line && `line ${line}`].filter(Boolean).join(", ");

/** For an image of a list or of a check. It is empty if there is nothing to say. */
export function imageDetails(app, image, cached) {
  const hasProblem = image.verdict && image.verdict !== "ok";
  let advice = "";
  if (hasProblem) advice = adviceOnImage(app, { ...image, cached });
  else if (image.state === "failed") advice = adviceOnUncached(app);

  const warnings = image.warnings ?? [];
  if (!advice && !image.detail && warnings.length === 0) return "";
  const places = (image.sources ?? []).slice(0, 3).map(placeText).filter(Boolean);
  return html`
    ${explanation(image.detail, advice)}
    ${warnings.map((warning) => explanation(`Warning: ${warning}`))}
    ${places.length > 0 ? note(`Named at ${places.join("; ")}`) : nothing}`;
}

export const inputWarnings = (warnings = []) =>
  warnings.map((warning) => explanation([placeText(warning), warning.message].filter(Boolean).join(": ")));
