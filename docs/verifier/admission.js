// Whether a first attempt is the call that its contract, its plan or its original gives: checks 13 and 18.
"use strict";

const MASK = "[secret]";

const isOwn = (tool) => OWN_UNDOS.includes(tool.name) || OWN_UNDOS.includes(bareName(tool));

function resourceOf(action, contract) {
  const value = evaluate(contract.resource ?? "''", variablesOf(action));
  return typeof value === "string" ? value : canonical(value);
}

function shorten(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

// What is wrong with the call's `args` or `context`, if anything. The gateway adds the `filled` arguments.
function difference({ call, values }, due, filled = []) {
  let undecided = false;
  for (const [name, fields] of Object.entries(due)) {
    const sent = call[name] ? values[name] : {};
    if (!sent) throw new Unknown();
    const names = [sent, fields].map((each) =>
      Object.keys(each)
        .filter((field) => !filled.includes(field))
        .sort(),
    );
    const open = names[0].filter((field) => !hidesSecret([sent[field], fields[field]]));
    if (!sameJson(...names) || open.some((field) => !sameJson(sent[field], fields[field])))
      return `it has other \`${name}\` than its plan or contract gives`;
    undecided ||= open.length < names[0].length;
  }
  if (undecided) throw new Unknown();
  return undefined;
}

class Admission {
  constructor(replay) {
    this.replay = replay;
    this.governance = replay.governance;
  }

  check(action, contract, now) {
    const { replay } = this;
    const ask = (checks, rule) =>
      replay.unlessUnknown(checks, () => {
        const problem = rule.call(this, action, contract, now);
        if (problem) replay.fail(checks[0], `${action.id} should not have been dispatched: ${problem}.`);
      });
    for (const rule of [this.#notARead, this.#notUndoable, this.#notItsResource]) ask(["rulings"], rule);
    ask(["authority"], this.#beyondItsGrant);
    ask(["plans", "authority"], action.call.undoes ? this.#notTheUndo : this.#notAsPlanned);
  }

  #notARead(action) {
    const { read, tool } = action.call;
    const isWrite = read && !this.governance.policy.isRead(tool, variablesOf(action));
    return isWrite && "it is recorded as a read, but is a write";
  }

  #notUndoable({ call, values }, contract) {
    if (!call.undoable) return undefined;
    if (!contract.undo || call.undoes) return "it is recorded as undoable, and has no undo";
    if (!contract.keep && !contract.previewed) return undefined;
    if (call.watch && values.watch === undefined) throw new Unknown();
    return values.watch?.unkept !== "" && "it is recorded as undoable, and its previous state was not kept";
  }

  #notItsResource(action, contract) {
    const { step, resource = "" } = action.call;
    if (step && reads(contract.resource, "task")) return undefined; // named before its task was known
    if (shorten(resourceOf(action, contract), 255) === resource) return undefined;
    if (contract.resource !== undefined && resource.includes(MASK) && hidesSecret(action.values.args))
      throw new Unknown();
    return "its resource is not the one that its arguments give";
  }

  #beyondItsGrant(action, _contract, now) {
    const { replay, governance } = this;
    const { call, review } = action;
    const grant = !review && governance.grants.get(call.grant);
    if (!grant) return undefined; // then it needs none, or has no authority
    grant.used += 1;
    if (grant.uses && !replay.whole)
      replay.doubt("authority", "How often a grant was used shows only in the whole ledger.");
    if (now >= grant.expires) return "its grant has expired";
    if (grant.uses && grant.used > grant.uses) return "its grant is used up";
    if (governance.booked.has(call.similar_key || call.business_key)) return "the upstream's books have it already";
    if (!grant.when) return undefined;
    const holds = !(call.undeclared && reads(grant.when, "args")) && compute(grant.when, variablesOf(action), true);
    return holds !== true && "it does not meet its grant's condition";
  }

  #notAsPlanned(action, contract) {
    const { call, review } = action;
    const { tasks } = this.replay;
    if (call.ordered_by || call.forced || call.rewind || isOwn(call.tool))
      return "it is sent as an undo, but undoes nothing";
    if (!call.plan) return (call.step || contract.plan) && "it can only be a step of a plan, but names no plan";
    const task = tasks.named(call.task);
    if (!task?.plan) return undefined;
    if (task.plan.digest !== call.plan)
      return (
        review && task.approvedAt && call.round === task.round && "it names another plan than the one that runs"
      );
    if (!review && task.plan.drive === "agent" && action.requested >= task.expires)
      return "it was requested after its plan's approval expired";
    const { steps, context = {} } = frozen(task).plan;
    const step = steps.find((each) => each.id === call.step);
    if (!step) return "its plan has no such step";
    // Version 1 checked the bounds only at the request.
    const unbounded = this.governance.version === 1 && review && !review.id.endsWith("/r");
    const outside = !unbounded && (this.#outside(action, contract, task) || this.#overBudget(action, task));
    if (outside || review) return outside;
    const resultOf = (done) => (done?.state === "succeeded" ? done.result : undefined);
    const results = Object.fromEntries(steps.map(({ id }) => [id, resultOf(tasks.step(task, id))]));
    const args = { ...step.args, ...evaluate(step.bind ?? {}, { steps: results, context }) };
    return difference(action, { args, context });
  }

  #outside(action, contract, task) {
    const { scope = [], protected: kept = [] } = frozen(task).plan;
    if (!scope.length && !kept.length) return undefined;
    const resource = resourceOf(action, contract);
    const among = (globs) => resource && globs.some((glob) => globMatches(glob, resource));
    return among(kept)
      ? "its plan protects its resource"
      : scope.length && !among(scope) && "it is outside its plan's scope";
  }

  #overBudget(action, task) {
    const { plan, steps } = frozen(task);
    if (!plan.budget) return undefined;
    const { sum = 1, limit } = plan.budget;
    const summed = [...String(sum).matchAll(/\bargs\.(\w+)/g)].map(([, name]) => name);
    const spends = (step) => {
      const { args } = step.values;
      const lacks = args && summed.length && !summed.some((name) => name in args);
      return lacks ? 0n : exact(evaluate(sum, variablesOf(step)));
    };
    const planned = ({ spends: amount }) => (!amount || amount.startsWith("-") ? 0n : exact(amount));
    let total = spends(action);
    // One that spends what was frozen for it adds nothing: each other step was checked with that amount.
    const adds = total > planned(steps[action.call.step]) || !steps[action.call.step].spends;
    for (const [id, step] of Object.entries(steps).filter(([each]) => each !== action.call.step)) {
      const other = adds && this.replay.tasks.step(task, id);
      const asFrozen = this.governance.version === 1 && step.spends && other?.firstRequest;
      const spent = other && !other.erased && !asFrozen ? spends(other) : 0n;
      total += spent > planned(step) ? spent : planned(step);
    }
    return total > exact(limit) && `it is over its plan's budget of ${limit}`;
  }

  #notItsOwnUndo({ tool }, { id, call: done }) {
    const { latest } = this.governance.names;
    if (!isOwn(tool)) return undefined;
    if (tool.native || latest(tool.upstream) !== latest(done.tool.upstream))
      return `${fullName(tool)} is not what undoes ${fullName(done.tool)}`;
    const restores = [RESTORE_KEPT, REVERT].includes(tool.name);
    return restores && !done.undoable && `it restores what ${id} changed, which was not kept`;
  }

  #notRewound({ call, review }, { id, call: done, decidedAt }) {
    const rewind = this.replay.subjects.get(call.rewind);
    if (review || rewind?.kind !== "change") return undefined;
    const same = (field) => sameJson(call[field] ?? "", done[field] ?? "");
    if (!["agent", "user", "task", "place"].every(same) || (done.person && !same("person")))
      return `it has another agent, person, task or place than ${id}`;
    return rewind.review.votes.some(({ index }) => index < decidedAt) && `${id} came after the votes on ${rewind.id}`;
  }

  #notTheUndo(action, contract) {
    const { replay, governance } = this;
    const { call, review } = action;
    const original = replay.subjects.get(call.undoes);
    if (original?.kind !== "action" && !replay.whole) throw new Unknown();
    if (original?.state !== "succeeded" || original.undone)
      return `it undoes ${call.undoes}, whose effect does not stand`;
    const { tool } = original.call;
    const problem = this.#notItsOwnUndo(call, original) || this.#notRewound(action, original);
    if (problem) return problem;
    const first = replay.actions.contract(original).undo;
    let undos = first ? [first] : [...governance.policies.values()].map((policy) => policy.contract(tool).undo);
    if (call.plan || !(review || call.rewind)) {
      const task = call.plan && replay.tasks.named(call.task);
      if (!task) return "nobody ordered this undo";
      if (["task", "round", "step"].some((field) => original.call[field] !== call[field]))
        return `it undoes ${original.id}, which is not that step of its plan`;
      undos = [frozen(task).steps[call.step].undo];
    }
    const names = governance.names.spellings(call.tool);
    undos = undos.filter(
      (undo) => undo && [undo.tool, `${tool.upstream}/${undo.tool}`].some((name) => names.includes(name)),
    );
    if (!undos.length) return `${call.tool.name} is not what undoes ${tool.name}`;
    if (governance.version === 1 && action.firstRequest && review) return undefined; // it let a reviewer edit an undo
    const filled = [contract.key_arg, contract.passport_arg];
    const differs = ({ args = {} }) => {
      const sources = Object.fromEntries(Object.entries(args).filter(([name]) => !filled.includes(name)));
      return difference(action, { args: evaluate(sources, variablesOf(original)) }, filled);
    };
    return undos.reverse().every(differs) && differs(undos[0]);
  }
}
