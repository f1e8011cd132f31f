// Makes a part of the page equal to a newer copy, and touches only what differs, so that scroll,
// focus, selection, typed text and opened <details> stay.
// Children are matched by `id` or `data-key`, else in order. What has `data-keep` is left alone.

const keyOf = (node) => node.id || node.dataset?.key;

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue && !isSelected(old)) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep") && !old.isEqualNode(fresh)) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function morphAttributes(old, fresh) {
  const isReaders = (name) => name === "open" && old.localName === "details";
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !isReaders(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !isReaders(name)) old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh) {
  const keyed = new Map();
  const unkeyed = new Map();
  for (const node of [...old.childNodes].reverse()) {
    if (keyOf(node)) keyed.set(`${node.nodeName} ${keyOf(node)}`, node);
    else if (unkeyed.has(node.nodeName)) unkeyed.get(node.nodeName).push(node);
    else unkeyed.set(node.nodeName, [node]);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const key = `${node.nodeName} ${keyOf(node)}`;
    const match = keyOf(node) ? keyed.get(key) : unkeyed.get(node.nodeName)?.pop();
    keyed.delete(key);
    if (match) morph(match, node);
    return match ?? node;
  });
  const staying = new Set(wanted);
  for (const node of [...old.childNodes]) if (!staying.has(node)) node.remove();

  // Moving a node resets its focus and scroll, so it is the blank text between them that moves.
  const isBlank = (node) => node.nodeType === Node.TEXT_NODE && !node.nodeValue.trim();
  let next = old.firstChild;
  for (const node of wanted) {
    while (next && next !== node && node.parentNode === old && !isBlank(node) && isBlank(next)) {
      const blank = next;
      next = next.nextSibling;
      blank.remove();
    }
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}
