// Functions' names, for records that hold only ids. A name never changes, so it is asked for once.

import { get, ifMissing } from "./api.js";

/** @typedef {{name: string, app_id: string}} Named */

const MAX_REMEMBERED = 5000;

/** @type {Map<string, Promise<Named | undefined>>} */
const remembered = new Map();

/**
 * Adds `fn_name`, which is `app/function`, or absent if the function was deleted.
 * @template {{fn_id: string}} T
 * @param {T} record
 * @returns {Promise<T & {fn_name?: string}>}
 */
export async function named(record) {
  const fn = await lookUp(`v2/fns/${record.fn_id}`);
  const app = fn && (await lookUp(`v2/apps/${fn.app_id}`));
  return { ...record, fn_name: fn && app && `${app.name}/${fn.name}` };
}

/** @param {string} path */
function lookUp(path) {
  let answer = remembered.get(path);
  if (!answer) {
    if (remembered.size >= MAX_REMEMBERED) remembered.clear();
    answer = /** @type {Promise<Named>} */ (get(path)).catch(ifMissing);
    answer.catch(() => remembered.delete(path));
    remembered.set(path, answer);
  }
  return answer;
}
