// The filters. The URL's query is their only state, so that a view can be shared, reloaded and gone back to.

const form = document.getElementById("filters");
const NAMES = ["row", "target", "machine", "days", "from", "to"];

function secondsOf(date) {
  const seconds = /^\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d)?)?$/.test(date) ? Date.parse(`${date}${date.includes("T") ? "" : "T00:00"}Z`) / 1000 : NaN;
  return Number.isNaN(seconds) ? null : seconds;
}

/** `start` and `end` are in seconds, or null for an open end. `days` count back from the last result. */
function readFilters() {
  const query = new URLSearchParams(location.search);
  const filters = Object.fromEntries(NAMES.map((name) => [name, query.get(name) ?? ""]));
  if (![...form.elements.days.options].some((option) => option.value === filters.days && +option.value)) filters.days = "";
  if (filters.days) return { ...filters, start: site.last - filters.days * DAY, end: null };
  const end = secondsOf(filters.to);
  return { ...filters, start: secondsOf(filters.from), end: end === null || filters.to.includes("T") ? end : end + DAY - 1 };
}

/** Typing replaces the browser's last entry, and anything else adds one. */
function setFilters(changes, isTyping = false) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  url.hash = "";
  history[isTyping ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new Event("filtered"));
}

function zoomTo(start, end) {
  const [from, to] = [start, end].map((seconds) => new Date(seconds * 1000).toISOString().slice(0, 19));
  setFilters({ days: "", from, to });
}

const resetFilters = () => setFilters(Object.fromEntries(NAMES.map((name) => [name, ""])));

function showFilters(filters) {
  const { row, target, machine, days, from, to } = form.elements;
  const show = (field, value) => field.value !== value && (field.value = value);
  show(row, filters.row);
  for (const select of [target, machine]) {
    const value = filters[select.name];
    // A link may name one that the store does not have. It is shown, so that it is plain why nothing matches.
    if (![...select.options].some((option) => option.value === value)) select.add(new Option(value, value));
    show(select, value);
  }
  show(days, filters.days || (filters.start === null && filters.end === null ? "" : "chosen"));
  show(from, filters.start === null ? "" : isoDay(filters.start));
  show(to, filters.end === null ? "" : isoDay(filters.end));
}

function matches(filters, { row, target, machine }) {
  const isChosen = (wanted, value) => !wanted || wanted === value;
  return row.toLowerCase().includes(filters.row.trim().toLowerCase()) && isChosen(filters.target, target) && isChosen(filters.machine, machine);
}

form.addEventListener("input", ({ target: { name, value } }) => {
  const { from, to } = form.elements;
  if (name === "days") setFilters({ days: value, from: "", to: "" });
  else if (name === "from" || name === "to") setFilters({ days: "", from: from.value, to: to.value }, true);
  else setFilters({ [name]: value }, name === "row");
});
form.addEventListener("submit", (event) => event.preventDefault());
form.querySelector("button").addEventListener("click", resetFilters);
