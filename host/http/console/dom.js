// Brings the page in line with a description of it, and touches only what differs. So selections,
// focus and scrolling outlast every update. Text only ever becomes a text node, never markup.

/** @import { Child } from "./types.js" */
/** @typedef {Record<string, unknown>} Attributes */

const SVG = new Set(["svg", "polyline", "polygon"]);

/** Those that a user changes, and that an attribute would therefore not set. */
const PROPERTIES = new Set(["value", "checked"]);

/** @type {WeakMap<Node, { slot: string, attributes: Attributes }>} */
const drawn = new WeakMap();

/** An element, as it should be. */
export class Part {
  /**
   * @param {string} tag
   * @param {Attributes} attributes
   * @param {Child} children
   */
  constructor(tag, attributes, children) {
    this.tag = tag;
    this.attributes = attributes;
    this.children = children;
  }
}

/**
 * `selector` is a tag with any classes, such as `p.soft`. In a list whose items come and go, give
 * each the attribute `key`.
 * @param {string} selector
 * @param {Attributes | null} [attributes]
 * @param {Child[]} children
 */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".").filter(Boolean);
  return new Part(tag, { class: classes.join(" ") || null, ...attributes }, children);
}

/**
 * @param {Element} parent
 * @param {Child} content
 */
export function render(parent, content) {
  const spare = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.slot, node]));
  const nodes = slots(content, "", 0).map(([slot, part]) => {
    const node = spare.get(slot) ?? create(part);
    spare.delete(slot);
    update(node, slot, part);
    return node;
  });
  // A node that is moved loses the focus, so those in its way go first.
  const kept = new Set(nodes);
  [...parent.childNodes].filter((node) => !kept.has(node)).forEach((node) => node.remove());
  for (const [at, node] of nodes.entries()) {
    if (parent.childNodes[at] !== node) {
      parent.insertBefore(node, parent.childNodes[at] ?? null);
    }
  }
}

/**
 * Names each part by its key or its position. What is left out keeps its position, so that a
 * notice which appears does not shift the identity of all that follows it.
 * @param {Child} child
 * @param {string} list
 * @param {number} at
 * @returns {[string, Part | string][]}
 */
function slots(child, list, at) {
  if (Array.isArray(child)) {
    return child.flatMap((item, index) => slots(item, `${list}/${at}`, index));
  }
  if (child instanceof Part) {
    return [[`${list}/${child.attributes.key ?? at}/${child.tag}`, child]];
  }
  return child === false || child == null || child === "" ? [] : [[`${list}/${at}`, String(child)]];
}

/** @param {Part | string} part */
function create(part) {
  if (typeof part === "string") {
    return document.createTextNode(part);
  }
  return SVG.has(part.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", part.tag)
    : document.createElement(part.tag);
}

/**
 * @param {Node} node
 * @param {string} slot
 * @param {Part | string} part
 */
function update(node, slot, part) {
  const former = drawn.get(node)?.attributes ?? {};
  const attributes = typeof part === "string" ? {} : part.attributes;
  drawn.set(node, { slot, attributes });
  if (typeof part === "string" || !(node instanceof Element)) {
    if (node.nodeValue !== part) {
      node.nodeValue = String(part);
    }
    return;
  }
  // A list has its options before it is given its value.
  render(node, part.children);
  for (const name of Object.keys({ ...former, ...attributes })) {
    const value = attributes[name];
    if (name.startsWith("on") || PROPERTIES.has(name)) {
      if (Reflect.get(node, name) !== value) {
        Reflect.set(node, name, value ?? null);
      }
    } else if (value === false || value == null) {
      node.removeAttribute(name);
    } else if (value !== former[name] && name !== "key") {
      node.setAttribute(name, String(value));
    }
  }
}
