import { BerthError } from "../client/index.js";
import { box, text } from "./controls.js";
import { element } from "./dom.js";

interface Question {
  title: string;
  about: string;
  fields?: HTMLElement[];
  /** The label of the button that says yes. */
  confirm: string;
  /** Something will be lost, so Cancel has the focus. */
  dangerous?: boolean;
  /** If it fails, the dialog says why and keeps what was typed. */
  run?: () => Promise<unknown>;
}

export function field(label: string, control: HTMLElement, help = ""): HTMLElement {
  return box("field", element("label", {}, text("", label), control), element("small", {}, help));
}

/** Shows a modal dialog. Resolves with whether it was confirmed, once it has closed. */
export function ask({ title, about, fields = [], confirm, dangerous = false, run }: Question): Promise<boolean> {
  const problem = element("p", { className: "detail", role: "alert", hidden: true });
  const cancel = element("button", { type: "button", autofocus: dangerous, onclick: () => dialog.close() }, "Cancel");
  const submit = element("button", { type: "submit", className: dangerous ? "danger" : "primary" }, confirm);
  const form = element("form", {}, element("h2", {}, title), element("p", {}, about), ...fields, problem, box("buttons", cancel, submit));
  const dialog = element("dialog", { ariaLabel: title }, form);
  const confirmed = async () => {
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    // What has been sent cannot be taken back.
    cancel.disabled = problem.hidden = true;
    try {
      await run?.();
      dialog.close("yes");
    } catch (thrown) {
      problem.textContent = BerthError.from(thrown).message;
      submit.ariaDisabled = null;
      cancel.disabled = problem.hidden = false;
    }
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    void confirmed();
  };
  dialog.oncancel = (event) => {
    if (cancel.disabled) event.preventDefault();
  };
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
