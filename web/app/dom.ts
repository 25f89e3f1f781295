/** Returns an element of index.html. */
export function byId<T extends HTMLElement = HTMLElement>(id: string): T {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found as T;
}

/** Makes an element. Strings become text nodes, never markup. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function svg(tag: string, attributes: Record<string, string>, ...children: Node[]): SVGElement {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/**
 * Replaces only the children that differ, so that a refresh takes away no selection or half-made click.
 * A child that looks the same keeps its old handlers. Focus follows the child that has the same data-key.
 */
export function redraw(parent: Element, children: HTMLElement[]): void {
  const focused = [...parent.children].find((child) => child === document.activeElement) as HTMLElement | undefined;
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
  if (focused?.dataset.key && !focused.isConnected) {
    parent.querySelector<HTMLElement>(`[data-key="${CSS.escape(focused.dataset.key)}"]`)?.focus();
  }
}

/** Has the browser save a blob under a name. */
export function save(blob: Blob, name: string): void {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  // Nothing says when the browser has finished reading it.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
