"use strict";
const $ = id => document.getElementById(id);
const { maxBytes, maxCharacters } = document.querySelector("main").dataset;
const TIMEOUT_MS = 180_000;
const UNREACHABLE = "The server cannot be reached. Start it again with “kraino serve”, then ask.";
const STORAGE_KEY = `kraino ${location.pathname}`, STORED_HEATMAPS = 10;

// The last photo is shown. Earlier ones stay until the server accepts it, in case it is not an image.
let photos = [];
// Counts the user's actions, so that only the latest one writes the status.
let latestActionId = 0;
// The server's instance_id and its model's name, from the latest GET /model.
let model = {};

class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    // The same request may work later if the server was down or busy.
    this.isTransient = status === undefined || status === 429 || status >= 500;
  }
}

async function fetchJson(path, options) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (body && response.ok) return body;
  // A proxy answers 502 to 504 for a server that is down.
  if (!response || response.ok || response.status > 501) throw new RequestError(UNREACHABLE);
  throw new RequestError(body?.detail ?? `The server answered with error ${response.status}.`, response.status);
}

function createElement(tag, fields, ...children) {
  const node = Object.assign(document.createElement(tag), fields);
  node.append(...children);
  return node;
}

async function refreshModelInfo() {
  const about = await fetchJson("model").catch(() => null);
  if (!about || about.instance_id === model.instanceId) return;
  const name = about.run && about.run !== about.model ? `${about.run} (${about.model})` : about.model;
  model = { name, instanceId: about.instance_id };
  $("model").textContent = `Model: ${name}`;
  $("description").textContent = about.description;
  $("limits").replaceChildren(...about.limits.map(limit => createElement("li", {}, limit)));
  $("question").placeholder = about.questions[0] ?? "What is on the table?";
  $("offers").replaceChildren(...about.questions.map(question => {
    const onclick = event => {
      if (event.detail > 1) return;
      $("question").value = question;
      $("form").requestSubmit();
    };
    return createElement("button", { type: "button", onclick }, question);
  }));
  render();
}

// The tab keeps the preview and the list across navigation. The file would exceed the storage quota.
function saveSession() {
  const photo = photos.findLast(photo => photo.id);
  if (!photo) return;
  const entries = photo.entries.map(({ question, reply, modelName, error }, index) => ({
    question,
    modelName,
    reply: reply && { ...reply, picture: index < STORED_HEATMAPS ? reply.picture : null },
    error: reply ? null : error ?? "The page was left before the answer arrived.",
  }));
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ name: photo.name, id: photo.id, preview: photo.preview, entries }));
}

function restoreSession() {
  const photo = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  if (photo) photos = [{ ...photo, upload: photo.id, open: photo.entries[0] }];
  render();
}

function discardPhotos(discarded) {
  discarded.forEach(photo => URL.revokeObjectURL(photo.localUrl));
  photos = photos.filter(photo => !discarded.includes(photo));
}

// Returns the photo's id. A failed upload is not cached, so the next question retries it.
function ensureUploaded(photo) {
  if (!photo.upload && !photo.bytes) throw new Error(`The server no longer holds ${photo.name}. Pick it again.`);
  return photo.upload ??= uploadPhoto(photo).catch(error => {
    photo.upload = null;
    if (error.isTransient) throw error;
    discardPhotos([photo]);
    throw new Error(`${photo.name} was not used. ${error.message}`);
  });
}

async function uploadPhoto(photo) {
  const body = new FormData();
  body.append("image", new Blob([await photo.bytes]));
  const { image_id, picture } = await fetchJson("images", { method: "POST", body });
  Object.assign(photo, { id: image_id, preview: picture });
  const earlier = photos.slice(0, Math.max(0, photos.indexOf(photo)));
  // The id is the hash of the file, so the same photo keeps its list.
  photo.entries.push(...earlier.filter(other => other.id === image_id).flatMap(other => other.entries));
  photo.open ??= photo.entries[0];
  discardPhotos(earlier);
  refreshModelInfo();
  return image_id;
}

async function fetchAnswer(photo, question) {
  const postQuestion = async () => fetchJson(`images/${await ensureUploaded(photo)}/questions`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ question, draw: true }),
  });
  return postQuestion().catch(error => {
    if (error.status !== 404) throw error;
    // The server restarted, or evicted the photo.
    photo.upload = null;
    return postQuestion();
  });
}

// Runs one user action, and shows its progress and any failure.
async function runAction(progressText, action) {
  const actionId = ++latestActionId;
  const setStatus = (text, isError = false) => {
    if (actionId === latestActionId) {
      $("status").textContent = text;
      $("status").classList.toggle("error", isError);
    }
    render();
  };
  const pending = action(() => actionId === latestActionId);
  setStatus(progressText);
  await pending.then(() => setStatus(""), error => setStatus(error.message, true));
  if (actionId === latestActionId) ($("status").textContent ? $("status") : $("answers").querySelector("button"))?.scrollIntoView({ block: "nearest" });
}

function selectFiles([file, ...others]) {
  runAction("Reading the photo…", async isLatest => {
    if (!file) throw new Error("That is not a file. Save the photo first, then drop it here.");
    if (others.length) throw new Error(`Those are ${others.length + 1} files. Choose one photo at a time.`);
    if (file.size > maxBytes) {
      const size = Math.ceil(file.size / 2 ** 20);
      throw new Error(`${file.name} was not used. It is ${size} MB, and the limit is ${maxBytes / 2 ** 20} MB.`);
    }
    // The bytes are read now, since the file may change before they are sent again.
    const photo = { name: file.name, bytes: file.arrayBuffer(), localUrl: URL.createObjectURL(file), entries: [] };
    photos.push(photo);
    await ensureUploaded(photo);
    if (isLatest()) $("question").focus({ preventScroll: true });
  });
}

function ask(question) {
  const photo = photos.at(-1), entry = { question }, length = [...question].length;
  if (photo?.entries.some(other => other.question === question && !other.reply && !other.error)) return;
  runAction("Thinking…", async () => {
    if (!photo) throw new Error("Choose a photo first.");
    // A retry replaces the failed entry.
    photo.entries = [entry, ...photo.entries.filter(other => other.reply || other.question !== question)];
    photo.open = entry;
    try {
      if (length > maxCharacters) {
        const [actual, limit] = [length, +maxCharacters].map(count => count.toLocaleString("en"));
        throw new Error(`The question has ${actual} characters, and the limit is ${limit}. Shorten it.`);
      }
      const reply = await fetchAnswer(photo, question);
      if (reply.instance_id !== model.instanceId) await refreshModelInfo();
      Object.assign(entry, { reply, modelName: reply.instance_id === model.instanceId ? model.name : null });
    } catch (error) {
      entry.error = error.message;
      throw error;
    }
  });
}

// Data sets join a label's words with underscores, as in garbage_bin.
const formatLabel = label => label.replace(/(?<=\p{Ll})_(?=\p{Ll})/gu, " ");
const formatPercent = confidence => confidence < 0.005 ? "<1%" : `${Math.round(100 * confidence)}%`;
const renderBar = confidence => createElement("progress", { value: confidence, ariaHidden: "true" });

function renderFailure({ question, error }) {
  // The status line shows the reason for the latest failure.
  const reason = error === $("status").textContent ? "" : error;
  return createElement("li", { className: "failed" },
    createElement("p", { dir: "auto" }, question.length > 200 ? `${question.slice(0, 200)}…` : question),
    createElement("p", { className: "error" }, `Not answered. ${reason}`));
}

function renderEntry(photo, entry) {
  if (entry.error) return renderFailure(entry);
  const { question, answer, confidence, top, unknown_words, instance_id } = entry.reply;
  const isOpen = entry === photo.open;
  const onclick = () => {
    photo.open = isOpen ? null : entry;
    render();
    entry.heading.focus();
  };
  entry.heading = createElement("button", { type: "button", ariaExpanded: isOpen, onclick },
    createElement("span", { className: "asked", dir: "auto" }, question),
    createElement("b", { dir: "auto" }, answer ? formatLabel(answer) : "Not confident enough to answer"),
    createElement("span", {}, answer && formatPercent(confidence)));
  const item = createElement("li", {}, entry.heading);
  if (instance_id !== model.instanceId) {
    const suffix = model.instanceId ? ", before the server restarted" : "";
    item.append(createElement("p", { className: "note" }, `Answered by ${entry.modelName ?? "an unknown model"}${suffix}.`));
  }
  if (!isOpen) return item;
  if (answer) item.append(renderBar(confidence));
  if (unknown_words.length) {
    item.append(createElement("p", { className: "note" }, `The model does not know these words: ${unknown_words.join(", ")}.`));
  }
  item.append(...top.slice(answer ? 1 : 0).map(guess => createElement("div", { className: "guess" },
    createElement("span", { dir: "auto" }, formatLabel(guess.answer)),
    createElement("span", {}, formatPercent(guess.confidence)),
    renderBar(guess.confidence))));
  return item;
}

function render() {
  const photo = photos.at(-1), heatmap = photo?.open?.reply?.picture;
  const showsHeatmap = heatmap && $("overlay").checked;
  if (photo) {
    $("picture").src = showsHeatmap ? heatmap : photo.preview ?? photo.localUrl;
    $("picture").alt = showsHeatmap ? `${photo.name}, marked where the model looked` : photo.name;
  }
  $("picture").hidden = $("controls").hidden = !photo;
  $("hint").hidden = Boolean(photo);
  $("toggle").hidden = !heatmap;
  const settled = photo?.entries.filter(entry => entry.reply || entry.error) ?? [];
  $("answers").replaceChildren(...settled.map(entry => renderEntry(photo, entry)));
}

$("form").onsubmit = event => {
  event.preventDefault();
  ask($("question").value);
  if (document.activeElement === $("question")) $("question").select();
};
// The second click of a double click, or a held Enter key, may follow a fast answer.
$("form").onclick = $("form").onkeydown = event => {
  if ((event.detail > 1 && event.target.matches("button")) || (event.repeat && event.key === "Enter")) event.preventDefault();
};
$("overlay").onchange = render;
$("change").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  if (target.files.length) selectFiles(target.files);
  // Otherwise the browser would not report the same file being picked again.
  target.value = "";
};
document.onpaste = ({ clipboardData, target }) => {
  // Office programs copy an image of the text along with the text.
  const isText = target === $("question") && clipboardData.getData("text/plain").trim();
  if (clipboardData.files.length && !isText) selectFiles(clipboardData.files);
};
// A drag that starts on the page would offer its own image as a new file.
document.ondragstart = event => event.target === $("question");
document.ondragover = event => {
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = event => {
  $("drop").classList.remove("over");
  if (event.target === $("question") && !event.dataTransfer.files.length) return;
  event.preventDefault();
  selectFiles(event.dataTransfer.files);
};
window.onpagehide = saveSession;
refreshModelInfo();
// This is last, because it throws where the browser blocks storage.
restoreSession();
