import { bytes } from "../lib/format.js";

const MAX_SHOWN_BYTES = 256 * 1024;

/**
 * Shows the start of a body as text while it arrives, and returns a note of its size. The rest is
 * read and dropped, since hanging up would cost the function its container.
 * @param {Response} response
 * @param {HTMLElement} box
 */
export async function showBody(response, box) {
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  const text = new Text();
  box.replaceChildren(text);
  let size = 0;
  for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
    if (size < MAX_SHOWN_BYTES) {
      const shown = piece.value.subarray(0, MAX_SHOWN_BYTES - size);
      text.appendData(decoder.decode(shown, { stream: true }));
    }
    size += piece.value.length;
  }
  text.appendData(decoder.decode());
  if (size <= MAX_SHOWN_BYTES) return bytes(size);
  return `${bytes(size)}, of which the first ${bytes(MAX_SHOWN_BYTES)} is shown`;
}
