// Changes a tree in place to match another, so that focus, selection, scroll and open details survive.
const keyOf = (node) => node.id || node.dataset?.key || "";
const alike = (one, other) => one.nodeName === other.nodeName && keyOf(one) === keyOf(other);

function copyAttributes(old, fresh) {
  const readers = (name) => name === "open" && old.nodeName === "DETAILS";
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !readers(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !readers(name)) old.setAttribute(name, value);
  }
}

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  copyAttributes(old, fresh);
  for (const parent of [old, fresh]) parent.normalize();
  const wanted = [...fresh.childNodes];
  let next = old.firstChild;
  for (const child of wanted) {
    const match = find(next, child);
    if (!match) {
      old.insertBefore(child, next);
      continue;
    }
    // Moving a node would take the focus from it, so those before it go instead.
    while (next !== match) next = drop(next);
    next = match.nextSibling;
    morph(match, child);
  }
  while (next) next = drop(next);
}

// A node with a key is looked for among all that are left. Any other may only be the next of its type.
function find(from, wanted) {
  for (let node = from; node; node = node.nextSibling) {
    if (alike(node, wanted)) return node;
    if (!keyOf(wanted) && node.nodeType === Node.ELEMENT_NODE) return null;
  }
  return null;
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}
