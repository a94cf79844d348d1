// A conversation for each pair. What is typed goes to both, and a click to the one that drew it.
import { element, fetchPage, parsed, post, root } from "./common.js";

const NO_RENDERER =
  "This install of Pawl was built without A2UI's renderer, so the answer is shown only as JSON. " +
  "A wheel of pawl-loop has it, and so has a build of it from a clone that can reach npm's registry.";
const draws = "draws" in document.querySelector(".chats").dataset;
const form = document.getElementById("ask");
const input = form.elements.text;
const variableFields = () => [...form.querySelectorAll("[data-variable]")];

async function send(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await post(`${root}/playground/${path}`, JSON.stringify(body), headers)).json();
}

class Chat {
  constructor(section) {
    [this.choice, this.turns] = [section.querySelector("select"), section.querySelector(".turns")];
    this.clear();
  }

  clear() {
    [this.messages, this.drawer] = [[], null];
    this.turns.replaceChildren();
  }

  /** Shows a message at once. `answer` sends it, and `keep` or `drop` then decides its fate. */
  begin(content, shown, settings) {
    const [messages, pair, asked] = [this.messages, this.choice.value, { role: "user", content }];
    const [exchange, said] = [element("div", "exchange"), [asked]];
    const pending = element("p", "pending", "Answering. The first turn loads the model.");
    exchange.append(element("p", "said user", shown), pending);
    this.turns.querySelectorAll(".dropped").forEach((each) => each.remove());
    this.turns.append(exchange);
    const scroll = () => (this.turns.scrollTop = this.turns.scrollHeight);
    scroll();
    const answer = async () => {
      if (messages !== this.messages) return;
      try {
        const turn = await send("turn", { pair, messages: [...messages, asked], ...settings });
        said.push(turn.message);
        if (messages === this.messages) await this.show(turn, pending);
      } catch (error) {
        pending.replaceWith(element("p", "notice bad", error.message));
        throw error;
      } finally {
        scroll();
      }
    };
    const drop = () => {
      exchange.classList.add("dropped");
      exchange.querySelector(".surface")?.toggleAttribute("inert", true);
      exchange.append(element("small", "", "This turn is left out of the conversation."));
      scroll();
    };
    return { answer, drop, keep: () => messages.push(...said) };
  }

  async show(turn, pending) {
    const reply = parsed(turn.html).body.firstElementChild;
    pending.replaceWith(reply);
    rateable(reply, turn.id);
    if (!turn.surface) return;
    const holder = reply.querySelector(".surface");
    try {
      if (!draws) throw new Error(NO_RENDERER);
      const { Drawer } = await import("./surfaces.js");
      this.drawer ??= new Drawer((click) => say([this], JSON.stringify(click), inWords(click.action)));
      this.drawer.draw(turn.surface, holder);
      await new Promise(requestAnimationFrame);
    } catch (error) {
      const why = draws ? `It cannot be drawn: ${error.message}` : error.message;
      holder.nextElementSibling?.toggleAttribute("open", true);
      holder.replaceWith(element("p", "notice wary", why));
    }
  }
}

let lastTurn = Promise.resolve();

/** Resolves to whether all answered. If one fails none keeps the turn, so their histories agree. */
function say(listeners, content, shown = content) {
  const variables = Object.fromEntries(variableFields().map((each) => [each.dataset.variable, each.value]));
  const settings = { variables, run_application: Boolean(form.elements.consent?.checked) };
  const turns = listeners.map((chat) => chat.begin(content, shown, settings));
  lastTurn = lastTurn.then(async () => {
    const ends = await Promise.allSettled(turns.map((turn) => turn.answer()));
    const isAnswered = ends.every((end) => end.status === "fulfilled");
    for (const turn of turns) isAnswered ? turn.keep() : turn.drop();
    return isAnswered;
  });
  return lastTurn;
}

function inWords({ name, context }) {
  const values = Object.entries(context ?? {}).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
  return [`Clicked: ${name}`, ...values].join("\n");
}

function rateable(reply, id) {
  const [rating, correction] = [reply.querySelector(".rating"), reply.querySelector("form")];
  if (!rating) return;
  const [status, toggle] = [rating.querySelector("small"), rating.querySelector("[aria-expanded]")];
  const scores = rating.querySelectorAll("[aria-pressed]");
  const unfold = (open) => ([correction.hidden, toggle.ariaExpanded] = [!open, String(open)]);
  const kept = reply.querySelector(".stored");
  const showStored = ({ score, correction }) => {
    for (const button of scores) button.ariaPressed = String(Number(button.value) === score);
    [kept.hidden, kept.querySelector("pre").textContent] = [!correction, correction];
    status.textContent = "Recorded";
  };
  const give = (feedback, then = () => {}) =>
    send("feedback", { id, ...feedback }).then(
      (stored) => (showStored(stored), then()),
      (error) => (status.textContent = `Not recorded. ${error.message}`),
    );
  for (const button of scores) button.addEventListener("click", () => give({ score: Number(button.value) }));
  toggle.addEventListener("click", () => unfold(correction.hidden));
  correction.addEventListener("submit", (event) => {
    event.preventDefault();
    give(Object.fromEntries(new FormData(correction)), () => (unfold(false), toggle.focus()));
  });
}

const chats = [...document.querySelectorAll(".chat")].map((section) => new Chat(section));

const clear = () => chats.forEach((chat) => chat.clear());

/** Another pair has heard nothing so far, and may need other variables. */
async function choosePairs() {
  clear();
  const chosen = new URLSearchParams(chats.map(({ choice }) => [choice.name, choice.value]));
  history.replaceState(null, "", `?${chosen}`);
  const address = location.href;
  const fresh = await fetchPage(address).catch(() => null); // The next turn says what is wrong.
  if (!fresh || address !== location.href) return;
  const [old, needs] = [document.getElementById("needs"), fresh.getElementById("needs")];
  if (old.innerHTML === needs.innerHTML) return;
  const values = new Map(variableFields().map((each) => [each.dataset.variable, each.value]));
  old.replaceWith(needs);
  for (const field of variableFields()) field.value = values.get(field.dataset.variable) ?? "";
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = input.value.trim();
  input.value = "";
  if (text && !(await say(chats, text))) input.value = [text, input.value].filter(Boolean).join("\n");
});
input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
for (const example of form.querySelectorAll(".examples button")) {
  example.addEventListener("click", () => {
    // A template may spell a column's name in another case, or with `_` for a space.
    const spelt = (name) => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
    const given = Object.entries(JSON.parse(example.dataset.variables));
    for (const field of variableFields()) {
      field.value = given.find(([name]) => spelt(name) === spelt(field.dataset.variable))?.[1] ?? "";
    }
    if (form.elements.consent?.reportValidity() ?? true) say(chats, example.value);
  });
}
for (const chat of chats) chat.choice.addEventListener("change", choosePairs);
document.getElementById("clear").addEventListener("click", clear);
