// The list of a run's candidates, and the view of one.

const PAGE = 15;
const MOST_RELATIVES = 12;

function candidatesOf(run) {
  run.byId ??= new Map(
    run.rows.map(([id, parents, mutator, outcome, speed, cell, gist]) => [id, { id, parents, mutator, outcome, speed, cell, gist }]),
  );
  return run.byId;
}

const linkTo = (key, id) => element("a", { href: `#${key}-c${id}` }, `#${id}`);
const linksTo = (key, ids) => ids.flatMap((id) => [linkTo(key, id), " "]);

function drawList(box, key, run) {
  const all = [...candidatesOf(run).values()];
  const orders = { "Fastest first": [...all].sort((a, b) => b.speed - a.speed), "Oldest first": all, "Newest first": [...all].reverse() };
  if (!all.some((each) => each.speed)) delete orders["Fastest first"];
  const filter = element("input", { type: "search", placeholder: "Filter: tuner, wrong, #12, …", ariaLabel: "Filter" });
  const order = element("select", { ariaLabel: "Order" }, ...Object.keys(orders).map((name) => element("option", {}, name)));
  const [table, count, more] = [element("table"), element("span", { className: "aside" }), element("button", {}, "Show more")];
  const headings = ["Id", "From", "Mutator", "Over eager", "Cell", "What"];
  const classes = ["whole", "whole", "whole", "n", "whole", "wide"];
  const row = (tag, cells) => element("tr", {}, ...cells.map((parts, i) => element(tag, { className: classes[i] }, ...[parts].flat())));

  function draw(most) {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = orders[order.value].filter((each) => {
      const text = `${each.mutator} ${each.outcome} ${each.cell} ${each.gist}`.toLowerCase();
      return words.every((word) => (/^#\d+$/.test(word) ? word === `#${each.id}` : text.includes(word)));
    });
    const shown = found.slice(0, most);
    const outcome = (each) => (each.id === run.confirmed ? element("b", { className: "confirmed" }, each.outcome) : each.outcome);
    const cells = (each) => [linkTo(key, each.id), linksTo(key, each.parents), each.mutator, outcome(each), each.cell, each.gist];
    table.replaceChildren(row("th", headings), ...shown.map((each) => row("td", cells(each))));
    count.textContent = `${shown.length} of ${found.length.toLocaleString("en")}`;
    more.hidden = shown.length === found.length;
    more.onclick = () => draw(most + 100);
  }

  filter.oninput = order.onchange = () => draw(PAGE);
  box.append(element("p", { className: "controls" }, filter, order, count), element("div", { className: "scroll" }, table), more);
  draw(PAGE);
}

function relatives(key, run, candidate) {
  const all = candidatesOf(run);
  const ancestors = [];
  for (let id = candidate.parents[0]; id; id = all.get(id).parents[0]) ancestors.push(id);
  const children = [...all.values()].filter((each) => each.parents.includes(candidate.id)).sort((a, b) => b.speed - a.speed);
  const kinds = { Ancestors: ancestors, "Crossed with": candidate.parents.slice(1), Children: children.map((each) => each.id) };
  return Object.entries(kinds).map(([name, ids]) => {
    const rest = ids.length > MOST_RELATIVES && `and ${ids.length - MOST_RELATIVES} more`;
    return ids.length && element("p", { className: "aside" }, `${name}: `, ...linksTo(key, ids.slice(0, MOST_RELATIVES)), rest);
  });
}

// One text at a time, with a button for each.
function tabs(texts) {
  const box = element("div");
  const copy = element("button", { className: "copy" }, "Copy");
  const buttons = texts.map(([title, lines, language]) => {
    const onclick = ({ target }) => {
      for (const each of buttons) each.ariaPressed = each === target;
      fill(box, lines, language).scrollTo(0, 0);
      copy.textContent = "Copy";
      copy.onclick = () => navigator.clipboard.writeText(`${lines.join("\n")}\n`).then(() => (copy.textContent = "Copied"));
    };
    return element("button", { onclick }, title);
  });
  buttons[0]?.click();
  return buttons.length ? [element("p", { className: "tabs" }, ...buttons, navigator.clipboard && copy), box] : [];
}

function drawCandidate(viewer, key, run, id, textOf) {
  const [candidate, dossier] = [candidatesOf(run).get(id), run.dossiers[id]];
  const isConfirmed = id === run.confirmed;
  const how = !candidate.speed ? "" : isConfirmed ? " over eager, confirmed" : " over eager in the search, unconfirmed";
  const title = element("h2", {}, `Candidate ${id} `, element("span", { className: "tag" }, candidate.mutator));
  const close = element("button", { className: "close", ariaLabel: "Close", onclick: () => viewer.close() }, "✕");
  const verdict = element("b", { className: isConfirmed ? "confirmed" : "" }, candidate.outcome + how);
  const parts = [element("p", {}, verdict, " ", dossier ? dossier.summary : candidate.gist), ...relatives(key, run, candidate)];
  if (dossier) {
    const { evaluation, source, base, diff, call } = dossier;
    const texts = [
      ["Source", source, "kernel"],
      [`Diff from #${base}`, diff, "diff"],
      [`Prompt to ${call?.model}`, call?.prompt, "text"],
      [`Reply (${call?.cost})`, call?.reply, "text"],
    ].filter(([, numbers]) => numbers?.length);
    parts.push(evaluation.length && element("pre", { className: "evaluation", tabIndex: 0 }, textOf(evaluation).join("\n")));
    parts.push(...tabs(texts.map(([name, numbers, language]) => [name, textOf(numbers), language])));
  } else {
    parts.push(element("p", {}, "Its source was left out, to keep this page small. This shows it:"));
    parts.push(element("p", { className: "command" }, `${run.command} ${id}`));
  }
  viewer.replaceChildren(element("div", {}, element("header", {}, title, close), ...parts));
}
