// Asks the server for its figures, and shows them. All of it goes in as text, never as markup.
const MOST_SPREADS = 200, PAUSE_MS = 1000, OVERDUE_MS = 3000, GIVE_UP_MS = 60000;
const HELD = "What you have selected is held still. Click elsewhere to let it go on.";
const $ = (selector) => document.querySelector(selector);
const count = (number) => number.toLocaleString("en-GB");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const milliseconds = (seconds) => figure(1000 * seconds, 2) + " ms";
const clock = (seconds) => new Date(1000 * seconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

let token = "", key = [], status = null, state = "Connecting", timer = 0;
// When the last figures came, and when the request in hand was sent.
let answeredAt = null, askedAt = null, isOutdated = false;

// What the reader has selected stays as it is, so that it can be copied.
const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

function write(node, text) {
  if (node.textContent !== text && !isSelected(node)) node.textContent = text;
}

const put = (id, text) => write($("#" + id), text);

// Gives a node so many children, keeping those that it has.
function children(parent, length, make) {
  while (parent.children.length > length) parent.lastElementChild.remove();
  while (parent.children.length < length) parent.append(make());
  return [...parent.children];
}

// The first row is the heading. Returns false if a selection is holding the table still.
function fill(table, rows) {
  if (isSelected(table)) return false;
  children(table, rows.length, () => document.createElement("tr")).forEach((row, at) => {
    children(row, rows[at].length, () => document.createElement(at ? "td" : "th"))
      .forEach((cell, column) => write(cell, rows[at][column]));
  });
  return true;
}

// Shows or hides a part of the page, and returns whether it is shown.
function reveal(selector, isShown) {
  $(selector).toggleAttribute("hidden", !isShown);
  return Boolean(isShown);
}

const labelled = (columns, labels) => labels.map((label, at) => `${columns[at]} = ${label}`);
const whose = ({ key_columns, key }) => labelled(key_columns, key).join(", ");
// A title that says whose figures these are: a key's, or with none chosen, as `otherwise` has it.
const titled = (title, model, otherwise = "for all keys") =>
  model.key.length ? `${title} for ${whose(model)}` : model.key_columns.length ? `${title} ${otherwise}` : title;
const ofShown = (title, model) => titled(title, model, "of the pooled model");

function showFigures({ model, recent, level, latency, predicted, held, alerts, started_at }) {
  document.title = model.formula ?? "bayestream";
  put("formula", document.title);
  put("since", `The server started on ${clock(started_at)}. Recent figures count from then`
    + (model.key_columns.length ? ", over all keys." : "."));
  put("rows", count(model.rows));
  put("skipped", `in the model's life; ${count(model.skipped)} skipped for a missing value`);
  put("predicted", count(predicted));
  const isRisk = model.outcome === "yes_or_no";
  put("rmse", figure(isRisk && recent.rows ? recent.rmse ** 2 : recent.rmse));
  put("scored", `${isRisk ? "Brier score" : "RMSE"} of ${model.target} over the last ${counted(recent.rows, "row")}`);
  reveal("#coverage-card", !isRisk);
  put("coverage", recent.coverage === null ? "–" : (100 * recent.coverage).toFixed(1) + "%");
  put("level", `inside the ${percent(level, 10)} interval`
    + (model.outcome === "count" ? "; a count at either end is covered in part" : ""));
  if (reveal("#held-card", held)) {
    put("held", count(held.now));
    put("held-note", `of ${count(held.most)} at most; ${count(held.joined)} joined and `
      + `${count(held.dropped)} dropped in the model's life`);
  }
  if (reveal("#alerts-card", alerts)) {
    put("alert-count", count(alerts.count));
    put("alert-note", `since the start; ${count(alerts.left_out)} not learned`);
  }
  for (const route of ["learn", "predict"]) {
    const times = latency["/" + route];
    put(route, times ? milliseconds(times[0]) : "–");
    put(route + "-tail", times ? `recent median; 99% within ${milliseconds(times[1])}` : "no requests yet");
  }
}

function showAlerts({ model, alerts }) {
  if (!reveal("#alerts", alerts)) return;
  put("alerts-caption", `Outcomes of ${model.target} with a chance under ${figure(alerts.under)} of being so far out`
    + (alerts.latest.length ? ", newest first." : ". There have been none since the start."));
  const rows = alerts.latest.map(({ at, id, key, target, mean, tail, learned }) => {
    const names = [...id === null ? [] : [`${alerts.id} = ${id}`], ...labelled(model.key_columns, key)];
    const digits = digitsFor([target, mean], target - mean);
    return [[clock(at), ...names].join(" · "), figure(target, digits), figure(mean, digits),
      tail < 1e-8 ? "< 1e-8" : figure(tail, 2), learned ? "yes" : "no"];
  });
  const predicted = model.outcome === "yes_or_no" ? "risk" : "predicted";
  fill($("#alerts table"), rows.length ? [["row", model.target, predicted, "tail", "learned"], ...rows] : []);
}

function showKeys({ model }) {
  if (!reveal("#keys", model.key_columns.length)) return;
  const { count: total, listed } = model.keys;
  put("keys-caption", `${model.key_columns.join(" / ")} has ${counted(total, "key")}`
    + (listed.length < total ? `, of which ${count(listed.length)} are listed.` : "."));
  reveal("#find-key", listed.length < total || $("#find-key").value);
  children($("#key-list"), listed.length, () => document.createElement("button")).forEach((button, at) => {
    write(button, listed[at].join(" / "));
    button.ariaPressed = listed[at].every((label, column) => label === model.key[column]);
    button.onclick = () => choose(listed[at]);
  });
  reveal("#pool", model.has_pool);
  $("#pool").ariaPressed = !model.key.length;
}

function whyNoRows({ model, recent }) {
  if (!recent.rows) return model.rows ? "No row has been scored since the server started." : "Rows appear here as they are learned.";
  return `None of the last ${counted(recent.rows, "scored row")} was for ${whose(model)}.`;
}

// A young key's rows are predicted by another model than the one whose estimates are shown.
const ifYoung = ({ key, has_pool, shown, min_rows }) => key.length && has_pool && shown?.rows < min_rows
  ? ` Until this key has ${counted(min_rows, "row")}, the pooled model usually answers for it.` : "";

function showCharts(status) {
  const { model, latest, level, reliability } = status, fan = model.shown?.fan;
  if (reveal("#latest", !reliability)) {
    put("latest-title", titled("Latest rows", model));
    put("latest-caption", (!latest.length ? whyNoRows(status)
      : `The last ${counted(latest.length, "outcome")} of ${model.target}, each with the prediction and the `
        + `${percent(level, 10)} interval made before it was learned. Misses are red.`) + ifYoung(model));
    if (reveal("#latest svg", latest.length)) drawLatest($("#latest svg"), latest);
  }
  if (reveal("#fan", fan)) {
    const { why_not, steps, is_dated } = fan;
    put("fan-title", titled("Forecast", model));
    put("fan-caption", why_not ?? `The next ${steps.length} steps of ${model.target}, with their 50% and `
      + `${percent(level, 10)} intervals, after the recent outcomes.${is_dated ? " Times are in UTC." : ""}`);
    if (reveal("#fan svg", steps)) drawFan($("#fan svg"), fan, latest);
  }
  if (reveal("#reliability", reliability)) {
    const rows = reliability.reduce((sum, [size]) => sum + size, 0);
    put("reliability-title", titled("Reliability", model));
    put("reliability-caption", (!rows ? whyNoRows(status)
      : `The last ${counted(rows, "row")}, in groups: the risk that was given (across), and the share that were `
        + "a yes (up), with its 95% interval. True risks lie on the dashed line.") + ifYoung(model));
    if (reveal("#reliability svg", rows)) drawReliability($("#reliability svg"), reliability);
  }
}

// Fills a section with a table of estimates, and returns a remark on any rows that are left out.
function tabulate(section, title, { count: total, rows }) {
  const fields = Object.keys(rows[0]?.[1] ?? {});
  const cells = rows.map(([name, values]) => {
    const digits = digitsFor([values.lower, values.upper], values.upper - values.lower, 5);
    return [name, ...fields.map((field) => figure(values[field], field === "std" ? 5 : digits))];
  });
  if (fill($(`#${section} table`), rows.length ? [["name", ...fields], ...cells] : [])) put(section + "-title", title);
  return rows.length < total ? ` ${count(rows.length)} of ${count(total)} are shown.` : "";
}

function showEstimates({ model, level }) {
  const { tables = {}, groups = {}, anytime = [], rows, effective_rows, positive_label } = model.shown ?? {};
  const [ratioName, ratios] = Object.entries(tables).find(([name]) => name.endsWith("_ratios")) ?? [];
  const link = ratioName?.replace("_ratios", "");
  const intervals = (name) => `Intervals are at ${percent(level, 10)}, and ` + (anytime.includes(name)
    ? "valid at any time: they hold however often you look, so they are wider than those of /model."
    : "hold for one look: watch long enough, and one will miss.");
  const { coefficients = { count: 0, rows: [] }, effects = { count: 0, rows: [] } } = tables;
  const groupNames = Object.keys(groups);
  if (reveal("#coefficients", !model.shown || coefficients.count || groupNames.length)) {
    const remark = tabulate("coefficients", ofShown("Coefficients", model), coefficients);
    const memory = !model.memory ? "" : ` The model forgets: ${model.memory}.`
      + (effective_rows ? ` About ${counted(Math.round(effective_rows), "row")} are in memory.` : "");
    put("shown", !model.shown ? "The estimates are being worked out."
      : `For ${link ? `the log ${link} of ` : ""}${model.target}${positive_label ? ` = ${positive_label}` : ""}, `
        + `${model.memory ? "after" : "from"} ${counted(rows, "row")}.${memory}`
        + ("lower" in (coefficients.rows[0]?.[1] ?? {}) ? ` ${intervals("coefficients")}` : "") + remark + ifYoung(model)
        + (groupNames.length ? ` Search for a level of ${groupNames.join(" or ")} to see its effect.` : ""));
    reveal("#find", coefficients.count > 12 || groupNames.length || $("#find").value);
  }
  if (reveal("#ratios", ratios?.rows.length)) {
    const title = `${link[0].toUpperCase()}${link.slice(1)} ratios`;
    put("ratios-caption", `For one unit more of an input, or for a level against another. ${intervals(ratioName)}`
      + tabulate("ratios", ofShown(title, model), ratios));
  }
  if (reveal("#effects", effects.rows.length)) {
    put("effects-caption", `Each level's distance from the average, on the coefficients' scale. ${intervals("effects")}`
      + tabulate("effects", ofShown("Effects of levels", model), effects));
  }
}

// What the model has found besides its coefficients.
function showSpreads({ model }) {
  const { noise_std, dispersion, power, noise_coefficients = {}, groups = {}, smooths = {} } = model.shown ?? {};
  const rows = [
    ["Noise, as a standard deviation", noise_std],
    ["Dispersion", dispersion],
    ["Power of the mean in the variance", power],
    ...Object.entries(noise_coefficients).map(([name, { mean }]) => [`Log of the noise: ${name}`, mean]),
    ...Object.entries(groups).flatMap(([group, spreads]) => Object.entries(spreads)
      .map(([term, spread]) => [`Standard deviation of ${term} across ${group}`, spread])),
    ...Object.entries(smooths).map(([name, { edf }]) => [`Effective degrees of freedom of ${name}`, edf]),
  ].filter(([, value]) => Number.isFinite(value)).slice(0, MOST_SPREADS);
  if (reveal("#spreads", rows.length)
      && fill($("#spreads table"), [["name", "estimate"], ...rows.map(([name, value]) => [name, figure(value)])])) {
    put("spreads-title", ofShown("Other estimates", model));
  }
}

function showState() {
  const isOverdue = askedAt !== null && performance.now() - askedAt > OVERDUE_MS;
  const isHeld = state === "Live" && isSelected($("main"));
  const text = isOverdue ? "The server is not answering" : isHeld ? HELD : state;
  const age = answeredAt === null ? 0 : Math.round((Date.now() - answeredAt) / 1000);
  const isStale = answeredAt !== null && (isOverdue || !status);
  // A screen reader would say it again at every change, even to the same words.
  if ($("#state").textContent !== text) $("#state").textContent = text;
  $("#state").className = text === "Live" ? "live" : text === HELD ? "held" : "";
  $("#age").textContent = !isStale ? ""
    : `These figures are ${age < 120 ? counted(age, "second") : counted(Math.round(age / 60), "minute")} old.`;
  $("main").className = isStale ? "stale" : "";
}

// Fetches the figures, and returns the state of the server in words.
async function ask() {
  const sought = [["find_key", $("#find-key").value.trim()], ["find", $("#find").value.trim()]];
  const response = await fetch("page.json?" + new URLSearchParams([...key.map((label) => ["key", label]), ...sought]), {
    headers: token ? { Authorization: "Bearer " + token } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(GIVE_UP_MS),
  });
  reveal("#login", response.status === 401);
  if (response.status === 401) return [null, token ? "That token was refused" : "This server needs its token"];
  if (!response.ok) return [null, `The server answered with the error ${response.status}`];
  const figures = await response.json();
  return [figures, figures.failing ? "The last write to disk failed" : "Live"];
}

async function refresh() {
  clearTimeout(timer);
  isOutdated = askedAt !== null;
  if (isOutdated || document.hidden) return;
  askedAt = performance.now();
  [status, state] = await ask().catch(() => [null, "The server is not answering"]);
  askedAt = null;
  // While the token is awaited, it is the form that starts this again.
  if ($("#login").hidden) timer = setTimeout(refresh, isOutdated ? 0 : PAUSE_MS);
  if (status) {
    answeredAt = Date.now();
    reveal("main", true);
    for (const show of [showFigures, showAlerts, showKeys, showCharts, showEstimates, showSpreads]) show(status);
  }
  showState();
}

function choose(labels) {
  key = labels;
  getSelection().removeAllRanges();
  refresh();
}

$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  token = $("#token").value.trim();
  reveal("#login", false);
  refresh();
});
$("#pool").addEventListener("click", () => choose([""]));
$("main").addEventListener("input", refresh);
document.addEventListener("selectionchange", showState);
document.addEventListener("visibilitychange", refresh);
setInterval(showState, PAUSE_MS / 2);
refresh();
