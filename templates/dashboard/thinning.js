// Fewer points that draw the same picture. `places` are indexes into a row's columns, in the order of time.

/** The places in each of `count` equal stretches of `range`, leaving out the empty stretches. */
function stretches(places, x, [start, end], count) {
  const found = [];
  let last = null;
  for (const at of places) {
    const stretch = Math.floor(((x[at] - start) / (end - start)) * count);
    if (stretch !== last) found.push([]);
    found.at(-1).push(at);
    last = stretch;
  }
  return found;
}

const lowest = (places, values) => places.reduce((best, at) => (values[at] < values[best] ? at : best));
const highest = (places, values) => places.reduce((best, at) => (values[at] > values[best] ? at : best));

/** The lowest and the highest point of each stretch, the two ends, and all of `kept`. */
function thin(places, points, range, count, kept) {
  if (places.length <= 2 * count) return places;
  const extremes = stretches(places, points.x, range, count).flatMap((some) => [lowest(some, points.level), highest(some, points.level)]);
  const chosen = new Set([places[0], ...extremes, places.at(-1)]);
  return places.filter((at) => chosen.has(at) || kept.has(at));
}

/** One point for each cell of a grid over the plot that has any. */
function cloud(places, { x, level }, [times, rates], [columns, rows]) {
  const cell = (value, [start, end], count) => Math.floor(((value - start) / (end - start)) * count);
  return [...new Map(places.map((at) => [cell(x[at], times, columns) * rows + cell(level[at], rates, rows), at])).values()];
}

/** The corners of a band that holds the interval of every point. */
function envelope(places, { x, low, high }, range, count) {
  const bounded = places.filter((at) => low[at] !== null && high[at] !== null);
  const groups = bounded.length <= 2 * count ? bounded.map((at) => [at]) : stretches(bounded, x, range, count);
  return groups.flatMap((some) => {
    const bounds = { low: low[lowest(some, low)], high: high[highest(some, high)] };
    return [...new Set([some[0], some.at(-1)])].map((at) => ({ x: x[at], ...bounds }));
  });
}
