// Building elements, and showing code. Text only ever becomes text nodes.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A kernel file is Python with C++, CUDA or Triton inside, so one small grammar serves them all.
const KEYWORDS = `and as auto bool break class const constexpr continue def double elif else extern float for from if import in
  inline int is lambda long not or raise return static struct template typename unsigned using void while with
  None True False true false __global__ __device__ __shared__ __restrict__`.split(/\s+/);
const TOKENS = Object.entries({
  directive: /#(?:pragma|include|define|if|ifdef|ifndef|elif|else|endif)\b|^\s*@[\w.]+/,
  comment: /#.*|(?:^\s*|\s\s|(?<=[;{}]) )\/\/.*/,
  string: /"""|"[^"]*"|'[^']*'/,
  number: /\b\d(?:e-|[\w.])*/,
  keyword: new RegExp(`\\b(?:${KEYWORDS.join("|")})\\b`),
});
const TOKEN = new RegExp(TOKENS.map(([, pattern]) => `(${pattern.source})`).join("|"), "g");
const LONGEST_COLOURED = 500;
const MOST_LINES = 5000;

function* coloured(line) {
  let done = 0;
  for (const match of line.length > LONGEST_COLOURED ? [] : line.matchAll(TOKEN)) {
    const [className] = TOKENS[match.slice(1).findIndex(Boolean)];
    yield line.slice(done, match.index);
    yield element("span", { className }, match[0]);
    done = match.index + match[0].length;
  }
  yield line.slice(done);
}

// `language` is "kernel", "diff", "text" or "text diff".
function fill(box, lines, language) {
  const changes = language.endsWith("diff") ? { "+": "added", "-": "removed", "@": "hunk" } : {};
  const isCode = !language.startsWith("text");
  const rows = lines.slice(0, MOST_LINES).map((line) => {
    const className = changes[line[0]] ?? "";
    return element("div", { className }, ...(isCode && className !== "hunk" ? coloured(line) : [line]));
  });
  const rest = lines.length > MOST_LINES && element("div", { className: "hunk" }, `${lines.length - MOST_LINES} more lines`);
  box.className = `code ${language}`;
  box.tabIndex = 0;
  box.replaceChildren(element("pre", {}, ...rows, rest));
  return box;
}

// Past the imports and the parameters, to the first function of the kernel itself.
function scrollToKernel(box) {
  const rows = [...box.querySelectorAll("pre > div")];
  const first = rows.find((row) => /^(static|template|extern "C"|__global__|@triton\.jit)/.test(row.textContent));
  if (first) box.scrollTop = first.offsetTop - rows[0].offsetTop;
}
