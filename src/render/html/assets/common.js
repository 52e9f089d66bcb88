// What every page shares: elements, quantities, the tooltip, the theme and unpacking.
"use strict";

// Control characters become visible symbols, and bidirectional overrides become U+FFFD.
function printable(text) {
  return String(text).replace(/[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : "\ufffd";
  });
}

function clip(text, most) {
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}

// Strings only ever become text nodes, which is what keeps a hostile name harmless.
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(printable(child));
  }
  return element;
}

// `what` is a tag and its classes, as in "p.muted.small". Functions among `traits` are listeners.
function make(create, what, traits, children) {
  const [tag, ...classes] = what.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(traits)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value !== null && value !== undefined) element.setAttribute(key, value);
  }
  return fill(element, children);
}

function el(what, traits = {}, ...children) {
  return make((tag) => document.createElement(tag), what, traits, children);
}

function svg(what, traits = {}, ...children) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  return make(create, what, traits, children);
}

function button(label, click, traits = {}) {
  return el("button", { type: "button", click, ...traits }, label);
}

function card(id, title, controls, ...children) {
  return el("section.card", { id },
    el("div.bar", {}, el("h2", {}, title), controls), children);
}

// Pairs whose value is empty are left out.
function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return el("dl.facts", {}, known.map(([key, value]) => [el("dt", {}, key), el("dd", {}, value)]));
}

function notices(pairs) {
  const items = pairs.map(([label, text]) => el("li", {}, el("b", {}, label), text));
  return items.length > 0 && el("ul.notices", {}, items);
}

function swatch(colour) {
  return el("span.swatch", { style: `background: ${colour}` });
}

function legend(pairs) {
  const entry = ([label, colour]) => el("span", {}, swatch(colour), clip(label, 120));
  return el("div.legend", {}, pairs.map(entry));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const sum = (values) => values.reduce((a, b) => a + b, 0);

// Four digits, as in the terminal.
function scaled(value, step, prefixes, unit) {
  if (!Number.isFinite(value)) return "-";
  let at = 0;
  for (; at + 1 < prefixes.length && Math.abs(value) >= step - 0.05; at++) value /= step;
  const size = Math.abs(value);
  const decimals = at === 0 ? 0 : size < 9.9995 ? 3 : size < 99.995 ? 2 : 1;
  return `${value.toFixed(decimals)} ${prefixes[at]}${unit}`;
}

const wholeNumbers = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

const say = {
  time: (ns) => scaled(ns, 1000, ["n", "µ", "m", ""], "s"),
  bytes: (bytes) => scaled(bytes, 1024, ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], "B"),
  rate: (rate, unit = "B/s") => scaled(rate, 1000, ["", "k", "M", "G", "T", "P"], unit),
  count: (count) => (Number.isFinite(count) ? wholeNumbers.format(count) : "-"),
  exact: (ns) => `${say.count(ns)} ns`,
  many: (count, one, more = `${one}s`) => `${say.count(count)} ${count === 1 ? one : more}`,
  percent(share) {
    if (!Number.isFinite(share)) return "-";
    if (share > 0 && share < 0.0005) return "<0.1%";
    return `${(100 * share).toFixed(Math.abs(share) < 0.0995 ? 1 : 0)}%`;
  },
};

function showTip(pointer, ...children) {
  const tip = fill(document.getElementById("tip"), children);
  tip.hidden = false;
  tip.style.left = tip.style.top = 0;
  const { offsetWidth: width, offsetHeight: height } = tip;
  const below = pointer.clientY + 18;
  const right = document.documentElement.clientWidth - width - 8;
  tip.style.left = `${clamp(pointer.clientX + 14, 0, right)}px`;
  tip.style.top = `${below + height < innerHeight ? below : Math.max(0, below - height - 30)}px`;
}

function hideTip() {
  document.getElementById("tip").hidden = true;
}

// The listeners that give an element a tooltip.
function tipped(content) {
  return { pointermove: (pointer) => showTip(pointer, content(pointer)), pointerleave: hideTip };
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  document.dispatchEvent(new Event("theme"));
}

async function unpack(id) {
  const block = document.getElementById(id);
  const digits = atob(block.textContent);
  block.remove();
  const bytes = new Uint8Array(digits.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = digits.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

function showPage(data, title, ...sections) {
  const main = fill(document.querySelector("main"), sections);
  const links = [...main.querySelectorAll(":scope > [id]")].map(({ id }) =>
    el("a", { href: `#${id}` }, id));
  const flip = () => setTheme(document.documentElement.dataset.theme !== "dark");
  main.prepend(el("header", {},
    el("b", { title: `version ${data.version}` }, "truekern"), el("h1", {}, clip(title, 400)),
    el("nav", {}, links), button("◐", flip, { id: "theme", "aria-label": "Light or dark" })));
  document.title = `${printable(clip(title, 100))} · truekern`;
}

// Resolves to what `draw` gives. A page that cannot be drawn says why.
async function openPage(draw) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  setTheme(system.matches);
  system.addEventListener("change", () => setTheme(system.matches));
  await new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
  const main = fill(document.querySelector("main"), el("p.status", {}, "Unpacking…"));
  document.body.append(el("div", { id: "tip", hidden: "" }));
  try {
    return await draw(await (await unpack("packed-document")).json());
  } catch (error) {
    fill(main, el("p.status", {}, "This page cannot be shown. The file may be cut short, or the ",
      `browser older than 2023. (${error})`));
    throw error;
  }
}
