import { html, nothing } from "../html.js";
import { signIn } from "../api.js";
import { sentence } from "../format.js";
import { heading, note } from "../parts.js";

let refusal = "";

export function signInForm(app, tokenHasLapsed) {
  async function submit(event) {
    event.preventDefault();
    const form = event.target;
    try {
      await signIn(form.elements.token.value);
      refusal = "";
    } catch (error) {
      refusal = sentence(error.message);
    }
    form.reset();
    await app.reload();
  }

  const problem =
    refusal || (tokenHasLapsed && "Your token no longer works: it has expired or been replaced. Sign in again.");
  return html`
    ${heading("Sign in")}
    <form class="card" id="sign-in" @submit=${submit}>
      ${problem ? html`<p class="bad" role="alert">${problem}</p>` : nothing}
      <label class="field">Token <input id="token" type="password" autocomplete="off" required></label>
      <button class="primary">Sign in</button>
      ${note(html`On a single server, the token is in the file that <code>--admin-token-file</code> names.`)}
      ${note(html`In a cluster, <code>kubectl -n larder create token larder-admin</code> prints one.
        With <code>larder-reader</code> you can look but change nothing.`)}
    </form>`;
}
