// Asks Python before each model request of a run that has a budget.

// Frozen for the same reason as BY_USER.
const BY_BUDGET = Object.freeze({ kind: 'hook', reason: 'budget' })
const REFUSED = {
  type: 'finish',
  reason: { kind: 'aborted', failure: { code: 'ABORTED', message: 'the budget is spent' } },
}

export function installSteps(ctx, turns, calls) {
  async function* ifAllowed(agent, { model, purpose, signal }, next) {
    const call = { agent, name: model, signal }
    const answer = await calls.ask('step', call, { reason: purpose }).catch(() => undefined)
    if (answer?.ok) return yield* next()
    // A failed compaction alone would let the turn go on. Other side requests are no part of it.
    if (!signal?.aborted && (!purpose || purpose === 'compaction')) agent.cancel(BY_BUDGET)
    yield REFUSED
  }

  // First in line, so that no deadline counts the wait for the answer.
  const gate = (options, next) => {
    const agent = ctx.agents.get(options.sessionId)
    if (!agent) return next()
    const { hasOwnRoute, run } = turns.of(agent)
    if (options.purpose === 'compaction' && !hasOwnRoute) followRoute(options, agent, run.route)
    return calls.isHooked('step', agent) ? ifAllowed(agent, options, next) : next()
  }
  ctx.on('llm/stream', gate, { global: true, prepend: true })
}

/** Unless it has a model of its own, a compaction takes the last request's, maybe another run's. */
function followRoute(options, agent, { provider, model }) {
  const last = agent.session.requestHeader()?.config
  if (options.provider !== last?.provider || options.model !== last.model) return
  if (provider !== last.provider || model !== last.model)
    Object.assign(options, { provider, model })
}
