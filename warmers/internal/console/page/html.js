// All markup is made by these templates, which insert every value as text.
export { html, nothing, render } from "./libraries/lit-html/lit-html.js";
export { repeat } from "./libraries/lit-html/directives/repeat.js";
