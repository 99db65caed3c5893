// Talking to the server. The token lives in this tab alone, and travels only in a header.

const PATIENCE_MS = 60_000;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => (value ? sessionStorage.setItem("token", value) : sessionStorage.removeItem("token")),
};

// With `repeatable`, a lost reply is asked for again. A busy server is always waited for.
export async function send(route, body, { repeatable = body === undefined, onWait } = {}) {
  const request = { method: body === undefined ? "GET" : "POST", body: JSON.stringify(body) };
  const sent = token.get();
  request.headers = { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }) };
  for (const deadline = Date.now() + PATIENCE_MS; ; await pause(600)) {
    const response = await fetch(route, request).catch(() => null);
    if (response?.ok) return response;
    const told = await response?.json().catch(() => null);
    const message = told?.error ?? "The server cannot be reached.";
    if (response?.status === 401 && sent && sent === token.get()) dispatchEvent(new CustomEvent("signed-out", { detail: message }));
    if (Date.now() > deadline || !(response?.status === 429 || (repeatable && response?.headers.has("retry-after")) || (!told && repeatable))) throw new Error(message);
    onWait?.(`${message} Waiting…`);
  }
}

export const json = async (...request) => (await send(...request)).json();

// The key makes each repetition the same request, so it is charged once.
export async function paid(route, body, onProgress, onWait) {
  const key = Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("-");
  for (let wait = 0; ; wait = 0.5) {
    const job = await json(`${route}?wait=${wait}`, { ...body, key }, { repeatable: true, onWait });
    if (job.state === "failed") throw new Error(job.error);
    if (job.state === "done") return job;
    onProgress(job);
  }
}

export async function download(id, form) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await send(`api/results/${id}?form=${form}`)).blob());
  link.download = `dpcloak-${id.slice(0, 8)}.${form}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
