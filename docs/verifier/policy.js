// What a policy says. Of CEL this knows only fields, literals, comparisons, !, && and ||.
"use strict";

const RULINGS = ["allow", "gentle", "medium", "steep", "deny"];
const stricter = (one, other) => RULINGS.indexOf(one) > RULINGS.indexOf(other);
const strictest = (rulings) => rulings.reduce((one, other) => (stricter(other, one) ? other : one));

// A value is withheld, or an expression is beyond this page: the check that needed it is not established.
class Unknown extends Error {}

// What CEL makes an error. It is a value, because `false && error` is false.
const ERROR = Symbol("error");

const reads = (source, variable) =>
  new RegExp(`(?<![\\w.])${variable}\\b`).test(String(source ?? "").replace(/"[^"]*"|'[^']*'/g, ""));
const hidesSecret = (value) => /\[secret( [0-9a-f]{64})?\]/.test(canonical(value));

const COMPARISONS = new Map(
  Object.entries({
    "==": (a, b) => a == b,
    "!=": (a, b) => a != b,
    "<": (a, b) => a < b,
    "<=": (a, b) => a <= b,
    ">": (a, b) => a > b,
    ">=": (a, b) => a >= b,
  }),
);

function evaluate(template, variables) {
  if (Array.isArray(template)) return template.map((each) => evaluate(each, variables));
  if (isObject(template))
    return Object.fromEntries(Object.entries(template).map(([k, v]) => [k, evaluate(v, variables)]));
  const value = compute(template, variables);
  if (value === ERROR) throw new Unknown();
  return value;
}

// One expression. Where it is `strict`, values of different types cannot be compared.
function compute(template, variables, strict = false) {
  if (typeof template !== "string") return template ?? null;
  const tokens = template.match(/[A-Za-z_][\w.]*|-?\d+(\.\d+)?|"[^"\\]*"|'[^'\\]*'|[=!<>]=|&&|\|\||\S/g) ?? [];
  const take = (token) => tokens[0] === token && tokens.shift();
  const beyond = () => {
    throw new Unknown();
  };
  const truth = (value) => (typeof value === "boolean" || value === ERROR ? value : beyond());
  const decidedBy = (deciding, values) =>
    [deciding, ERROR].find((each) => values.map(truth).includes(each)) ?? !deciding;
  const kindOf = (value) => (typeof value === "bigint" ? "number" : typeof value);

  function operand() {
    if (take("!")) return [truth(operand())].map((value) => (value === ERROR ? value : !value))[0];
    if (take("(")) return [either(), take(")") || beyond()][0];
    const token = tokens.shift() ?? beyond();
    if (/^(-?\d|true$|false$)/.test(token)) return /^-?0\d/.test(token) ? beyond() : parseJson(token);
    if (/^["']./.test(token)) return token.slice(1, -1);
    // Other variables may be known only in part, but a result is known whole or not at all.
    const absent = (value) =>
      token.startsWith("result.") && value !== variables && !hidesSecret(value) ? ERROR : beyond();
    const field = (value, name) => {
      if (!isObject(value)) return value === ERROR ? value : beyond();
      return Object.hasOwn(value, name) ? value[name] : absent(value);
    };
    const value = token.split(".").reduce(field, variables);
    return value !== ERROR && (value === undefined || hidesSecret(value)) ? beyond() : value;
  }
  function comparison() {
    const left = operand();
    if (!COMPARISONS.has(tokens[0])) return left;
    const [sign, right] = [tokens.shift(), operand()];
    const [kinds, orders] = [[left, right].map(kindOf), !sign.match(/[=!]=/)];
    if (kinds.includes("symbol")) return ERROR;
    if (kinds.includes("object")) return beyond();
    if (kinds[0] !== kinds[1]) return strict || orders ? ERROR : sign === "!=";
    return orders && kinds[0] !== "number" ? beyond() : COMPARISONS.get(sign)(left, right);
  }
  function both() {
    let value = comparison();
    while (take("&&")) value = decidedBy(false, [value, comparison()]);
    return value;
  }
  function either() {
    let value = both();
    while (take("||")) value = decidedBy(true, [value, both()]);
    return value;
  }
  const value = either();
  return tokens.length ? beyond() : value;
}

function millis(duration) {
  const units = { ms: 1, s: 1000, m: 60000, h: 3600000, d: 86400000 };
  return Math.round(
    [...duration.matchAll(/([\d.]+)(ms|[smhd])/g)].reduce((sum, [, n, unit]) => sum + n * units[unit], 0),
  );
}

function globMatches(glob, name) {
  const pattern = glob.replace(/\[(!?)(\]?[^\]]*)\]|[^]/g, (part, negated, set) => {
    if (set) return `[${negated ? "^" : ""}${set.replace(/[\\\]^]/g, "\\$&")}]`;
    return { "*": ".*", "?": "." }[part] ?? part.replace(/[.+^${}()|[\]\\]/g, "\\$&");
  });
  return new RegExp(`^${pattern}$`, "s").test(name);
}

const ROLES = {
  allow: ["*"],
  gentle: ["owner"],
  medium: ["owner", "professional"],
  steep: ["owner", "professional", "public"],
};
const STOPS = ["admission", "post_verification", "approval", "release"];
const STEEP_STOPS = ["admission", "evidence", "pre_verification", ...STOPS.slice(1)];

class Policy {
  // It is read under the version and the tools' names that govern at the moment.
  constructor(document, digest, governance) {
    const defaults = {
      default: "gentle",
      mode: "enforce",
      review_deadline: "1h",
      admin_grade: "gentle",
      rules: [],
      budgets: [],
    };
    this.spec = { ...defaults, ...document };
    Object.assign(this, { digest, governance });
  }

  roles = (grade) => this.spec.grades?.[grade] ?? ROLES[grade];
  contract = (tool) =>
    this.governance.names
      .spellings(tool)
      .map((name) => this.spec.tools?.[name])
      .find(Boolean) ?? {};
  rules = (tool) => this.#about(this.spec.rules, tool).filter((rule) => rule.then);
  budgets = (tool) => this.#about(this.spec.budgets, tool);

  #about(items, tool) {
    const names = this.governance.names.spellings(tool);
    return items.filter((item) =>
      [item.tool ?? "*"].flat().some((glob) => names.some((name) => globMatches(glob, name))),
    );
  }

  longestDeadline(tool) {
    return Math.max(
      ...[this.spec.review_deadline, ...this.rules(tool).map((rule) => rule.deadline ?? "0s")].map(millis),
    );
  }

  // Every ruling that the rules can give. It is one ruling if every condition could be evaluated.
  rulings(tool, variables) {
    if (this.spec.mode === "observe") return { possible: ["allow"], also: [], sure: true };
    const [certain, open] = [[], []];
    for (const rule of this.rules(tool)) {
      try {
        const holds = this.#holds(rule, tool, variables);
        if (holds) certain.push(holds === true ? rule.then : "deny");
      } catch (error) {
        if (!(error instanceof Unknown)) throw error;
        open.push(rule.then);
      }
    }
    const otherwise = this.contract(tool).effect === "read" ? "allow" : this.spec.default;
    const least = certain.length ? strictest(certain) : otherwise;
    return {
      possible: [least, ...open.map((ruling) => strictest([ruling, ...certain]))],
      also: this.governance.version > 1 ? certain : [],
      sure: !open.length,
    };
  }

  // A rule that restricts a tool by reading its name goes on doing so under another name.
  #holds({ when = true, then }, tool, variables) {
    const { names, version } = this.governance;
    for (const name of then !== "allow" && reads(when, "tool") ? names.of(tool) : [tool]) {
      const value = compute(when, { ...variables, tool: name }, version > 1);
      if (value !== false) return value === true || ERROR;
    }
    return false;
  }

  stops(task) {
    const listed = this.spec.stages?.[task.grade] ?? (task.grade === "steep" ? STEEP_STOPS : STOPS);
    return (task.staged ? listed : ["approval"]).map((stage) =>
      typeof stage === "string" ? { name: stage } : stage,
    );
  }
}
