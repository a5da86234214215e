// The result of the last action, at the foot of the window.
import { html, nothing, render } from "./html.js";
import { sentence } from "./format.js";

const place = document.getElementById("message");
const successShownFor = 6000;
let timer;

export function clearMessage() {
  clearTimeout(timer);
  render(nothing, place);
}

export function showSuccess(text) {
  clearMessage();
  render(html`<p class="card">${text}</p>`, place);
  timer = setTimeout(clearMessage, successShownFor);
}

/** A failure stays until it has been dismissed. */
export function showFailure(text) {
  clearMessage();
  render(html`<p class="card bad">${sentence(text)} <button @click=${clearMessage}>Dismiss</button></p>`, place);
}
