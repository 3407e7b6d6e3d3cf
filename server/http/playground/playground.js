// Whatever comes from the server or the user reaches the page as text, never as markup.
// Paths are relative, so that the page works below --api-prefix and behind a proxy.

const ALTERNATIVES = 5;
/** A token that had less than this chance is marked. */
const UNLIKELY = 0.1;
const PICTURE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];

const byId = (id) => document.getElementById(id);

/** The key lives only here, so it goes with the page. */
let key = "";
let conversation = [];
let answering = null;
/** The pictures of the next question, each with its name and its data URL. */
let attached = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function complain(text) {
  Object.assign(byId("problem"), { textContent: text, hidden: !text });
}

/** Wraps an event's handler, so that its failure is shown. */
function reporting(handler) {
  return async (event) => {
    event?.preventDefault();
    complain("");
    try {
      await handler();
    } catch (error) {
      if (error.name !== "AbortError") complain(error.message);
    }
  };
}

async function call(path, body, signal) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const posted = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, signal, ...posted }).catch((error) => {
    throw signal?.aborted ? error : new Error(`Cannot reach the server: ${error.message}`);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new Error(key ? "The server does not know that key." : "This server needs an API key.");
  }
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error?.message ?? `The server answered ${response.status}.`);
}

// Settings

async function loadSettings() {
  byId("settings").replaceChildren();
  byId("model").textContent = "";
  const props = await (await call("props")).json();
  const model = props.model_alias.split("/").at(-1);
  const tenant = props.tenant && `tenant ${props.tenant}`;
  byId("model").textContent = [model, tenant, props.device].filter(Boolean).join(" · ");
  byId("attach").hidden = !props.modalities.vision;
  const rows = Object.entries(props.effective_settings).map(settingRow);
  const isDeclared = (row) => row.classList.contains("declared");
  byId("settings").replaceChildren(...rows.sort((a, b) => isDeclared(b) - isDeclared(a)));
}

function settingRow([field, { value, source, locked, locked_by }]) {
  const input = element("input", {
    id: `setting-${field}`,
    name: field,
    defaultValue: JSON.stringify(value),
    disabled: locked,
    spellcheck: false,
  });
  const origin = element("span", {}, source);
  const lock = locked ? [element("small", {}, locked_by ? `held by ${locked_by}` : "locked")] : [];
  const isDeclared = source !== "built-in" || (locked && !locked_by);
  const row = element(
    "tr",
    { className: isDeclared ? "declared" : "" },
    element("td", {}, element("label", { htmlFor: input.id }, field)),
    element("td", {}, input),
    element("td", { className: "source" }, origin, ...lock),
  );
  input.addEventListener("input", () => {
    const isEdited = input.value !== input.defaultValue;
    input.setCustomValidity("");
    origin.textContent = isEdited ? "request" : source;
    row.classList.toggle("declared", isEdited || isDeclared);
  });
  return row;
}

/** Only what was edited is sent, so the rest is whatever the server applies. */
function editedSettings() {
  const inputs = [...byId("settings").querySelectorAll("input")];
  const edited = inputs.filter((input) => input.value !== input.defaultValue);
  return Object.fromEntries(edited.map((input) => [input.name, valueIn(input)]));
}

function valueIn(input) {
  try {
    return JSON.parse(input.value);
  } catch {
    input.setCustomValidity("Not JSON");
    throw new Error(`${input.name}: expected JSON, such as 0.7 or ["User:"]`);
  }
}

async function showDeclaration() {
  const { yaml } = await (await call("declaration", editedSettings())).json();
  byId("yaml").textContent = yaml;
  byId("copy").textContent = "Copy";
  byId("declaration").showModal();
}

/** Browsers keep the clipboard from pages on plain HTTP, where the text is only selected. */
async function copyDeclaration() {
  getSelection().selectAllChildren(byId("yaml"));
  try {
    await navigator.clipboard.writeText(byId("yaml").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    byId("copy").textContent = "Selected: press Ctrl-C";
  }
}

// Pictures

function setAttached(pictures) {
  attached = pictures;
  byId("message").required = pictures.length === 0;
  const items = pictures.map((picture) => {
    const remove = element("button", { type: "button", ariaLabel: `Remove ${picture.name}` }, "×");
    remove.addEventListener("click", () => setAttached(attached.filter((it) => it !== picture)));
    return element("li", {}, thumbnail(picture), remove);
  });
  byId("pictures").replaceChildren(...items);
}

function thumbnail({ name, url }) {
  return element("img", { alt: name, src: url });
}

function readPicture(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, url: reader.result });
    reader.onerror = () => reject(new Error(`Cannot read ${file.name}.`));
    reader.readAsDataURL(file);
  });
}

function attach(list) {
  const files = [...list];
  if (files.length === 0) return;
  reporting(async () => {
    if (byId("attach").hidden) throw new Error("This model reads only text.");
    const isPicture = (file) => PICTURE_TYPES.includes(file.type);
    const pictures = await Promise.all(files.filter(isPicture).map(readPicture));
    setAttached([...attached, ...pictures]);
    const other = files.find((file) => !isPicture(file));
    if (other) throw new Error(`${other.name} is not a PNG, JPEG, WebP or GIF.`);
  })();
}

/** Left to itself, a browser opens a dropped file in place of the page. */
function takeDrop(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  if (event.type === "drop") attach(event.dataTransfer.files);
}

function contentOf(text, pictures) {
  if (pictures.length === 0) return text;
  const parts = pictures.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return text ? [...parts, { type: "text", text }] : parts;
}

// Chat

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (pending + part.value).split("\n\n");
    pending = events.pop();
    for (const event of events.filter((event) => event.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const frame = JSON.parse(event.slice("data: ".length));
      if (frame.error) throw new Error(frame.error.message);
      yield frame;
    }
  }
  throw new Error("The answer was cut off.");
}

function chatRequest(question) {
  const system = byId("system").value;
  return {
    ...editedSettings(),
    messages: [...(system ? [{ role: "system", content: system }] : []), ...conversation, question],
    max_tokens: byId("length").valueAsNumber,
    stream: true,
    logprobs: true,
    top_logprobs: ALTERNATIVES,
    post_sampling_probs: byId("scale").value === "sampled",
  };
}

function setAnswering(controller) {
  answering = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
}

async function ask() {
  if (answering) return;
  const [text, pictures] = [byId("message").value, attached];
  const question = { role: "user", content: contentOf(text, pictures) };
  const request = chatRequest(question);
  setAnswering(new AbortController());
  try {
    // A refused question stays in the box, and so does what was added while it was sent.
    const response = await call("v1/chat/completions", request, answering.signal);
    const typed = byId("message").value;
    if (typed.startsWith(text)) byId("message").value = typed.slice(text.length);
    setAttached(attached.filter((picture) => !pictures.includes(picture)));
    const answer = { role: "assistant", content: "" };
    conversation.push(question, answer);
    const turn = element("div", { className: "turn assistant" });
    const asked = element("div", { className: "turn user" }, ...pictures.map(thumbnail), text);
    byId("turns").append(asked, turn);
    const reveal = () => turn.scrollIntoView({ block: "nearest" });
    // A picture has no height until it has loaded.
    asked.addEventListener("load", reveal, { capture: true });
    reveal();
    for await (const frame of frames(response)) {
      answer.content += frame.choices[0].delta.content ?? "";
      follow(() => turn.append(...pieces(frame)));
    }
  } finally {
    setAnswering(null);
  }
}

/** Keeps the newest text in view, unless the reader has scrolled up. */
function follow(grow) {
  const turns = byId("turns");
  const wasAtEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 60;
  grow();
  if (wasAtEnd) turns.scrollTop = turns.scrollHeight;
}

function pieces({ choices: [{ delta, logprobs, finish_reason }], timings }) {
  if (finish_reason) {
    const cut = finish_reason === "length" ? ", cut at the limit" : "";
    return [element("small", {}, `${timings.predicted_n} tokens${cut}`)];
  }
  const text = delta.content ?? delta.reasoning_content;
  if (!text) return [];
  const span = element("span", { className: delta.content ? "" : "reasoning" }, text);
  const drawn = logprobs?.content.at(-1);
  if (drawn) {
    span.classList.add("token");
    span.classList.toggle("unlikely", chance(drawn) < UNLIKELY);
    span.addEventListener("pointerenter", () => showAlternatives(span, drawn));
    // A finger has left by the time that its tap counts.
    span.addEventListener("click", () => showAlternatives(span, drawn));
    span.addEventListener("pointerleave", hideAlternatives);
  }
  return [span];
}

function clearChat() {
  answering?.abort();
  conversation = [];
  byId("turns").replaceChildren(byId("hint"));
  hideAlternatives();
}

// Alternatives

function chance(candidate) {
  return candidate.prob ?? Math.exp(candidate.logprob);
}

function showAlternatives(span, drawn) {
  const top = drawn.top_probs ?? drawn.top_logprobs;
  const candidates = top.some(({ id }) => id === drawn.id) ? top : [...top, drawn];
  const cells = candidates.flatMap((candidate) => {
    const mark = candidate.id === drawn.id ? "chosen" : "";
    // A control token, or a part of a character, has no text.
    const name = candidate.token ? JSON.stringify(candidate.token) : `token ${candidate.id}`;
    return [
      element("span", { className: `name ${mark}` }, name),
      element("progress", { value: chance(candidate) }),
      element("span", { className: `odds ${mark}` }, `${(100 * chance(candidate)).toFixed(1)}%`),
    ];
  });
  const box = byId("alternatives");
  box.replaceChildren(...cells);
  box.hidden = false;
  const { left, top: above, bottom } = span.getBoundingClientRect();
  const fitsBelow = bottom + box.offsetHeight + 8 < innerHeight;
  box.style.left = `${Math.max(8, Math.min(left, innerWidth - box.offsetWidth - 8))}px`;
  box.style.top = `${fitsBelow ? bottom + 4 : above - box.offsetHeight - 4}px`;
}

function hideAlternatives() {
  byId("alternatives").hidden = true;
}

async function signIn() {
  key = byId("key").value.trim();
  clearChat();
  await loadSettings();
}

byId("sign-in").addEventListener("submit", reporting(signIn));
byId("ask").addEventListener("submit", reporting(ask));
byId("stop").addEventListener("click", () => answering?.abort());
byId("clear").addEventListener("click", clearChat);
byId("reset").addEventListener("click", reporting(loadSettings));
byId("export").addEventListener("click", reporting(showDeclaration));
byId("copy").addEventListener("click", copyDeclaration);
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("ask").requestSubmit();
});
byId("files").accept = PICTURE_TYPES.join();
byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => {
  attach(target.files);
  // Or the same file could not be chosen again.
  target.value = "";
});
// Text that was copied from a document comes with a picture of itself.
byId("message").addEventListener("paste", ({ clipboardData }) => {
  const isRichText = ["text/plain", "text/html"].every((it) => clipboardData.types.includes(it));
  if (!isRichText) attach(clipboardData.files);
});
addEventListener("dragover", takeDrop);
addEventListener("drop", takeDrop);
addEventListener("pointerdown", hideAlternatives);
addEventListener("scroll", hideAlternatives);
reporting(loadSettings)();
