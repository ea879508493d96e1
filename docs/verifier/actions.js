// An action's life, and checks 13 to 17.
"use strict";

const NEXT_STATE = {
  held: ["ready", "rejected", "expired", "withdrawn", "denied"],
  ready: ["running", "handed_over", "held", "expired", "withdrawn", "denied"],
  running: ["succeeded", "failed", "in_doubt"],
  in_doubt: ["succeeded", "failed", "running", "unknown_manual"],
  unknown_manual: ["succeeded", "failed"],
  handed_over: ["succeeded", "failed"],
  failed: ["succeeded"],
};
const unfinished = (action) =>
  ["held", "ready", "running", "in_doubt", "unknown_manual"].includes(action.state);
const stands = (action) =>
  unfinished(action) || (["succeeded", "handed_over"].includes(action.state) && !action.undone);
const hadNoEffect = (attempt) => ["refused", "unsent", "absent"].includes(attempt.outcome);
const wasAccepted = (action) => action.attempts.some((attempt) => attempt.outcome === "accepted");
const stepKey = (task, round, step) => `step ${task} ${round ?? 0} ${step}`;

// Decimals as integers of 10^-400, which holds every JSON number exactly.
function exact(decimal) {
  const [, whole, fraction = "", exponent = 0] = /^(\d+)(?:\.(\d+))?(?:e([+-]?\d{1,3}))?$/i.exec(
    String(decimal),
  );
  return BigInt(whole + fraction) * 10n ** BigInt(400 + Number(exponent) - fraction.length);
}

function provesAbsence(look, action, contract) {
  const open = action.attempts.filter((attempt) => !hadNoEffect(attempt));
  if (look?.finding !== "absent" || look.attempts !== action.attempts.length || !contract.settles_within)
    return false;
  return (
    !wasAccepted(action) && open.every(({ ended }) => look.began >= ended + millis(contract.settles_within))
  );
}

function mayResend(action, contract, now) {
  const { attempts, look } = action;
  if (
    attempts.length >= 3 ||
    (contract.lookup && (look?.finding !== "absent" || look.attempts !== attempts.length))
  )
    return false;
  const landsBy = now + millis(contract.timeout ?? "30s") + millis(contract.settles_within ?? "0s");
  const keyLives = contract.key_arg && landsBy < attempts[0].started + millis(contract.key_lifetime ?? "23h");
  if (!wasAccepted(action) && (contract.idempotent || contract.effect === "read" || keyLives)) return true;
  return (
    provesAbsence(look, action, contract) &&
    !attempts.some(({ outcome }) => ["errored", "refused"].includes(outcome))
  );
}

class Actions {
  holders = new Map(); // by kind and key, the last action that was sent with it
  resolutions = new Set(); // proposals that are used up
  keyed = new Map(); // by value, the keyed digest that stood for it
  spenders = new Map(); // by budget and bucket

  constructor(replay) {
    this.replay = replay;
    this.governance = replay.governance;
  }

  contract = (action) => this.governance.policies.get(action.policy).contract(action.call.tool);

  variables({ id, key, call, values, result }) {
    const { agent: name, person = "", tool, task = "" } = call;
    const own = { tool, agent: { name, person }, action: { id, key }, task: { id: task }, result };
    return { ...own, ...(call.context ? {} : { context: {} }), ...values };
  }

  async begin(entry) {
    demand(
      ["denied", "held", "ready"].includes(entry.state),
      "order",
      `An action cannot begin as ${entry.state}.`,
    );
    const action = {
      kind: "action",
      id: entry.subject,
      key: entry.key,
      state: entry.state,
      requested: entry.time,
      attempts: [],
    };
    await this.#decide(action, entry, `${action.id}/r`);
    return action;
  }

  async #decide(action, entry, reviewId) {
    const { replay, governance } = this;
    const { call, deadline, policy } = entry;
    const { args } = replay.values;
    if (policy !== governance.policy.digest)
      replay.fail("rulings", `${action.id} is decided under a policy that is not active.`);
    if (
      deadline !== action.deadline &&
      !(deadline <= entry.time + governance.policy.longestDeadline(call.tool))
    ) {
      replay.fail("authority", `${action.id} has a later deadline than the policy gives.`);
    }
    for (const [name, value] of Object.entries(args ? inClear(call) : {})) {
      if (!hidesSecret(value) && !sameJson(value, args[name]))
        replay.fail("values", `${action.id} shows another \`${name}\` than its arguments have.`);
    }
    const review =
      entry.review &&
      (await governance.openReview(entry.review, reviewId, { action: action.id, call }, call.person));
    Object.assign(action, { call, deadline, policy, review, values: replay.values, decidedAt: replay.index });
    if (call.step && !call.undoes && entry.state !== "denied")
      replay.tasks.steps.set(stepKey(call.task, call.round, call.step), action);
  }

  async advance(action, entry) {
    const { state } = entry;
    const moves = state !== action.state;
    const follows = (condition, check = "order") =>
      demand(
        condition && (!moves || NEXT_STATE[action.state]?.includes(state)),
        check,
        `\`${entry.type}\` cannot take ${action.id} from ${action.state} to ${state}.`,
      );
    const settles = ["succeeded", "failed"].includes(state) && action.attempts.length > 0;
    switch (entry.type) {
      case "revised":
        follows([action.state, state].every((each) => each === "held" || each === "ready"));
        await this.#decide(action, entry, `${action.id}/r${action.last}`);
        break;
      case "moved":
        follows(!["running", "handed_over", "in_doubt", "succeeded", "failed"].includes(state));
        break;
      case "dispatched": {
        const inTurn =
          ["ready", "in_doubt"].includes(action.state) && entry.attempt === action.attempts.length + 1;
        follows(
          inTurn && ["running", "handed_over"].includes(state),
          action.attempts.length ? "once" : "authority",
        );
        await this.#dispatch(action, entry);
        break;
      }
      case "answered":
        follows(this.#answer(action, entry) === state);
        break;
      case "looked": {
        const { finding } = entry.look;
        const founded =
          state === "succeeded"
            ? finding === "found"
            : finding === "failed" || (finding === "absent" && entry.conclusive);
        follows(action.attempts.length > 0 && (!moves || (settles && founded)));
        this.#look(action, entry);
        break;
      }
      case "resolved":
        follows(settles);
        this.#resolve(action, entry);
        break;
      case "undone":
        follows(!moves && state === "succeeded" && !action.undone);
        this.replay.tasks.checkUndone(action, entry);
        action.undone = true;
        break;
      case "joined":
        follows(!moves);
        this.replay.tasks.steps.set(entry.caller_key, action);
        break;
      default:
        follows(entry.type === "erased" && !moves && !unfinished(action));
    }
    const fills = action.state !== "succeeded" || (!action.answered && entry.outcome === "ok");
    if (entry.result && fills)
      Object.assign(action, { answered: true, result: this.replay.values.result?.result });
    else if (moves && state === "succeeded" && !wasAccepted(action))
      Object.assign(action, { answered: false, result: undefined });
    action.state = state;
    if (moves) action.settled = unfinished(action) ? undefined : entry.time;
  }

  // Returns the state to which the answer leads.
  #answer(action, { attempt: number, outcome, ended, time }) {
    const attempt = action.attempts[number - 1];
    if (!["open", "lost", "absent"].includes(attempt?.outcome)) return undefined;
    if (!["ok", "accepted", "errored", "lost", "refused", "unsent"].includes(outcome)) return undefined;
    Object.assign(attempt, { outcome, ended: attempt.ended ?? (ended ? time : undefined) });
    if (outcome === "ok") return "succeeded";
    if (!unfinished(action) && action.state !== "handed_over") return action.state;
    if (action.attempts.every(hadNoEffect)) return "failed";
    return action.state === "running" && number === action.attempts.length ? "in_doubt" : action.state;
  }

  #look(action, { look, conclusive, time }) {
    const contract = this.contract(action);
    if (!contract.lookup || look.began > time || (conclusive && !provesAbsence(look, action, contract))) {
      this.replay.fail("once", `This look proves nothing about ${action.id}.`);
    }
    action.look = look;
    for (const attempt of conclusive ? action.attempts : [])
      attempt.outcome = hadNoEffect(attempt) ? attempt.outcome : "absent";
  }

  #resolve(action, entry) {
    const { kind, action: id, happened, result } = this.replay.enacted(entry.proposal);
    if (
      !sameJson(
        [kind, id, happened, result],
        ["resolve", action.id, entry.state === "succeeded", entry.result],
      ) ||
      this.resolutions.has(entry.proposal)
    ) {
      this.replay.fail("governance", `No review has resolved ${action.id} in this way.`);
    }
    this.resolutions.add(entry.proposal);
  }

  async #dispatch(action, entry) {
    const { replay, governance } = this;
    const { passport, time } = entry;
    governance.checkHaltFollowed();
    governance.checkPolicyPinned();
    const [check, lack] = (await this.#lack(action, this.#ruling(action, passport.ruling), time)) ?? [];
    if (lack) replay.fail(check, `${action.id} is dispatched without authority: ${lack}.`);
    this.#checkPassport(action, passport, time);
    if (action.attempts.length) {
      if (!mayResend(action, this.contract(action), time))
        replay.fail("once", `${action.id} is sent again, although an earlier attempt may take effect.`);
    } else {
      action.policy = governance.policy.digest;
      this.#checkKeys(action);
      this.#checkBudgets(action, passport.budget ?? [], time);
      replay.tasks.checkStep(action);
    }
    action.attempts.push({ started: time, outcome: "open" });
  }

  #ruling(action, claimed) {
    const {
      replay,
      governance: { policy },
    } = this;
    const { call, values } = action;
    const contract = policy.contract(call.tool);
    if (!policy.rulings(call.tool, this.variables(action)).sure) {
      replay.doubt("rulings", "Some rules read withheld values, or use more of CEL than this page knows.");
    }
    const { possible } = policy.rulings(call.tool, { args: inClear(call), ...this.variables(action) });
    const ruling = possible.includes(claimed)
      ? claimed
      : possible.reduce((one, other) => (stricter(one, other) ? other : one));
    if (ruling !== claimed)
      replay.fail("rulings", `${action.id} is sent as \`${claimed}\`, but the policy rules \`${ruling}\`.`);
    if (call.read && contract.effect !== "read")
      replay.fail("rulings", `${action.id} is sent as a read, but is a write.`);
    const hidden = (contract.disclose ?? []).find(
      (name) => values.args?.[name] !== undefined && call.disclosed?.[name] === undefined,
    );
    if (hidden && !action.attempts.length)
      replay.fail("values", `${action.id} does not show \`${hidden}\`, as its contract demands.`);
    return ruling;
  }

  async #lack(action, ruling, now) {
    const {
      governance,
      replay: { tasks },
    } = this;
    const { call, review } = action;
    const task = tasks.named(call.task);
    const own = [
      "all",
      `agent:${call.agent}`,
      `task:${call.task ?? ""}`,
      ...spellings(call.tool).map((name) => `tool:${name}`),
    ];
    const scopes = call.read || call.ordered_by ? [] : own;
    const pinned = governance.pins.get(call.tool.upstream)?.[call.tool.native || call.tool.name];
    if (governance.halted(scopes)) return ["halts", "a halt is in force"];
    if (now >= action.deadline && !(call.undoes && call.plan && !review))
      return ["authority", "its deadline has passed"];
    if (ruling === "deny") return ["authority", "the policy denies it"];
    if (call.definition && call.definition !== pinned)
      return ["authority", "the tool's definition is not the accepted one"];
    if (task && !call.undoes && !call.read && task.track !== "mainline")
      return ["authority", "its task is not on the mainline"];
    if (!review) {
      if (call.plan ? !tasks.covers(task, call, ruling) : ruling !== "allow" || call.ordered_by)
        return ["authority", "nobody approved it"];
      return governance.haltedSince(action.decidedAt, scopes)
        ? ["halts", "it was allowed before a halt"]
        : undefined;
    }
    if (governance.predatesHalt(review, scopes)) return ["halts", "it was approved before a halt"];
    if (!governance.covers(review, ruling))
      return ["authority", `it needs a ${ruling} review, and had a lesser one`];
    if (review.digest !== (await digest({ action: action.id, call })))
      return ["authority", "its review is of other arguments"];
    return governance.hasPassed(review) ? undefined : ["authority", "its review has not passed"];
  }

  #checkPassport({ id, call, review }, passport, now) {
    const { tenant, policy, at: governed } = this.governance;
    const { agent, resource, args, context, plan } = call;
    const due = { tenant, agent, resource, args, context, plan, governed, uses: 1 };
    Object.assign(due, { tool: fullName(call.tool), policy: policy.digest, approval: review?.digest });
    const wrong = Object.keys(due).find((claim) => (passport[claim] ?? "") !== (due[claim] ?? ""));
    if (wrong) this.replay.fail("authority", `The passport of ${id} has the wrong \`${wrong}\`.`);
    if (!args || !(passport.expires > now) || (call.ordered_by && !call.undoes))
      this.replay.fail("authority", `The passport of ${id} is not good.`);
  }

  #standsForOne(value, keyed) {
    if (!this.keyed.has(canonical(value))) this.keyed.set(canonical(value), keyed);
    return this.keyed.get(canonical(value)) === keyed;
  }

  #checkKey(action, what, keyed, template, tool = "") {
    const { replay } = this;
    if (!keyed) return replay.fail("once", `${action.id} has no ${what}, although its contract demands one.`);
    return replay.unlessUnknown("once", () => {
      if (!this.#standsForOne([what, tool, evaluate(template, this.variables(action))], keyed))
        replay.fail("once", `${action.id} hides a repeat behind a ${what} that is not its own.`);
    });
  }

  #checkKeys(action) {
    const { replay } = this;
    const { id, call } = action;
    const { once_per: oncePer, exclusive, resource, plan } = this.contract(action);
    if (!call.plan && !call.undoes && (call.step || plan))
      replay.fail("plans", `${id} can only be a step of a plan, but names no plan.`);
    if (oncePer !== undefined)
      this.#checkKey(action, "business key", call.business_key, oncePer, fullName(call.tool));
    if (exclusive) this.#checkKey(action, "lock", call.lock, resource);
    const keys = {
      "business key": !(call.repeats && action.review) && call.business_key,
      "caller's key": call.caller_key,
      "original to repeat": call.repeats,
      "original to undo": call.undoes,
      step: !call.undoes && call.step && stepKey(call.task, call.round, call.step),
      lock: call.lock,
    };
    for (const [what, key] of Object.entries(keys).filter(([, key]) => key)) {
      const holder = this.holders.get(`${what} ${key}`);
      if (holder && (what === "lock" ? unfinished : stands)(holder))
        replay.fail("once", `${id} has the same ${what} as ${holder.id}, which is ${holder.state}.`);
      this.holders.set(`${what} ${key}`, action);
    }
  }

  #checkBudgets(action, charges, now) {
    const {
      replay,
      governance: { policy },
    } = this;
    const { id, call } = action;
    const spenders = ({ budget, bucket }) => {
      const key = canonical([budget, bucket]);
      return this.spenders.get(key) ?? this.spenders.set(key, []).get(key);
    };
    if (["budget", "bucket"].some((field) => new Set(charges.map((each) => each[field])).size < charges.length))
      replay.fail("budgets", `${id} has two charges to one budget, or to one share.`);
    for (const charge of charges) spenders(charge).push({ action, amount: exact(charge.amount) });
    for (const budget of call.read || call.undoes || policy.spec.mode === "observe"
      ? []
      : policy.budgets(call.tool)) {
      const charge = charges.find((each) => each.budget === budget.name);
      if (!replay.whole) replay.doubt("budgets", "What others spent shows only in the whole ledger.");
      if (!charge) return replay.fail("budgets", `${id} is not charged to the budget \`${budget.name}\`.`);
      replay.unlessUnknown("budgets", () => {
        const [sum, per] = evaluate([budget.sum ?? 1, budget.per], this.variables(action));
        const right =
          exact(sum) === exact(charge.amount) &&
          this.#standsForOne(["budget", budget.name, per], charge.bucket);
        if (!right) replay.fail("budgets", `${id} is not charged as its arguments demand.`);
      });
      const counts = ({ action: { state, settled } }) =>
        state !== "failed" && !(settled <= now - millis(budget.window));
      const total = spenders(charge)
        .filter(counts)
        .reduce((sum, { amount }) => sum + amount, 0n);
      if (total > exact(budget.limit))
        replay.fail("budgets", `${id} goes over the budget \`${budget.name}\`.`);
    }
    return undefined;
  }
}

// The arguments that an entry itself shows, but for integers that had to be written as text.
const inClear = (call) =>
  Object.fromEntries(
    Object.entries(call.disclosed ?? {}).filter(([, value]) => !/\d{16}/.test(canonical(value))),
  );
