import { useTitle } from "../hooks.js";
import { Field, Problem, html, useEffect, useRef } from "../view.js";

export function SignInPage({ error, onToken }) {
  const input = useRef();
  useTitle("Sign in");
  useEffect(() => input.current.focus(), []);
  function submit(event) {
    event.preventDefault();
    onToken(input.current.value.trim());
  }
  return html`
    <form class="card stack narrow" onSubmit=${submit}>
      <h1>Sign in</h1>
      <p>This server needs a token. Its operator makes one with <code>gradrail token create</code>.</p>
      <${Field} label="Token">
        <input ref=${input} type="password" required pattern=${"\\s*[\\w\\-]+\\s*"} />
      <//>
      <div><button class="primary">Sign in</button></div>
      <${Problem} error=${error} />
    </form>`;
}
