import { html } from "./html.js";
import { shortenDigests } from "./format.js";
import { showFailure, showSuccess } from "./message.js";

/** Over plain HTTP to any host but localhost, a browser has no navigator.clipboard. */
function copyWithoutClipboardAPI(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!copied) throw new Error("the browser refused");
}

async function copy(text) {
  try {
    await (navigator.clipboard ? navigator.clipboard.writeText(text) : copyWithoutClipboardAPI(text));
    showSuccess(`Copied ${shortenDigests(text)}`);
  } catch {
    showFailure(`The browser did not allow copying. Select it here: ${text} `);
  }
}

export const copyButton = (text) => html`
  <button class="copy" aria-label="Copy ${text}" @click=${() => copy(text)}>Copy</button>`;
