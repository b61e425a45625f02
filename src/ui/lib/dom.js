// Builds elements. A string always becomes a text node, so data can never become markup.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(assign(document.createElement(tag), attributes), ...children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 */
export function svg(tag, attributes) {
  return assign(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
}

/**
 * Replaces an element's children.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return element;
}

/**
 * Sets a share of the parent's width. The policy forbids `style` attributes, but not this.
 * @param {HTMLElement} element
 * @param {number} fraction
 */
export function sized(element, fraction) {
  element.style.width = `${100 * fraction}%`;
  return element;
}

/**
 * Whether replacing the element's contents would take away the user's focus or selection.
 * @param {Element} element
 */
export function isInUse(element) {
  const selection = getSelection();
  const selected = selection?.isCollapsed === false && element.contains(selection.anchorNode);
  return selected || element.querySelector(":focus") !== null;
}

/** @param {string} id The id of an element of `index.html`. */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
function assign(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  return element;
}
