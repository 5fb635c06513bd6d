// Compacts by the window of each session's model. The runtime's own thresholds are one setting for
// all models, and assume a window of over 100,000 tokens. It still writes and stores the summary.

import { summarizeInPieces } from './requests-summary.mjs'
import { original } from './services.mjs'

const STOCK_THRESHOLDS = { thresholdRatio: 0.8, retainRatio: 0.16, headroomTokens: 65_536 }

export class Compactor {
  #ctx
  #ask
  #windows

  constructor(ctx, ask, windows) {
    this.#ctx = ctx
    this.#ask = ask
    this.#windows = windows
    ctx.inject(['compaction'], (scope) => this.#takeOver(original(scope.compaction)))
  }

  /** Shrink the session as Python says, and return whether it has become smaller. */
  async makeRoom(agent, route, trigger, signal) {
    const engine = this.#ctx.get('compaction')
    if (!engine || engine.config?.auto === false) return false
    const { session } = agent
    const generation = session.surface.replaceGeneration
    const stepStart = trigger === 'pressure' ? Infinity : lastStepStart(session)
    const plan = () => this.#plan(session, route, trigger, stepStart, signal)

    // Shortening long tool results needs no request, and may be enough.
    if (trigger === 'pressure' || (await plan())) {
      this.#ctx.get('toolResultPruner')?.pruneSession(session)
    }
    for (let range = await plan(); range; range = range.again && (await plan())) {
      await engine.compactRegion(range.first, range.last, agent, signal)
    }
    return session.surface.replaceGeneration > generation
  }

  /** These are the two methods that the engine leaves to its subclasses. */
  #takeOver(engine) {
    const { compactIfNeeded, summarize } = engine
    if (!summarize || !engine.config) return
    engine.summarize = (input, agent, signal) => {
      const services = { ctx: this.#ctx, ask: this.#ask, windows: this.#windows }
      return summarizeInPieces({ ...services, engine, summarize, agent, signal }, input)
    }
    if (isTuned(engine.config)) return
    engine.compactIfNeeded = async (agent, trigger, signal) => {
      if (trigger !== 'pressure') return compactIfNeeded.call(engine, agent, trigger, signal)
      await this.#relieve(agent, signal)
      return null
    }
  }

  async #relieve(agent, signal) {
    const route = agent.session.requestHeader() && (await this.#windows.route(agent.options))
    const limits = route && (await this.#windows.limits(route))
    if (limits && this.#windows.measure(agent.session).prompt >= limits.compactAt) {
      await this.makeRoom(agent, route, 'pressure', signal)
    }
  }

  async #plan(session, route, trigger, stepStart, signal) {
    const { toolPairingBalancedBefore } = await this.#ctx.loader.import(
      '@deepseek-ai/dsh-compaction',
    )
    const { nodes, density, envelope } = this.#windows.measure(session)
    let fixed = Math.ceil(envelope * density)
    const exchanges = []
    for (const { seq, tokens: guessed } of nodes) {
      const { type } = eventAt(session, seq)
      // The density is that of what the server has counted, and says nothing of new input.
      const tokens = Math.ceil(guessed * (seq > stepStart ? 1 : density))
      if (type === 'system/message' && !exchanges.length) {
        fixed += tokens
      } else if (!exchanges.length || toolPairingBalancedBefore(session, seq)) {
        exchanges.push({ first: seq, last: seq, tokens, new: seq > stepStart })
      } else {
        exchanges.at(-1).last = seq
        exchanges.at(-1).tokens += tokens
      }
    }
    const range = await this.#ask('range', { route, trigger, fixed, exchanges }, signal)
    if (!range) return undefined
    return { ...range, first: exchanges[range.start].first, last: exchanges[range.stop - 1].last }
  }
}

/** Whether a patch has chosen when to compact. */
function isTuned(config) {
  const changed = ([key, stock]) => (config[key] ?? stock) !== stock
  const hasOwnRules = config.retainTokens !== undefined || config.modelPolicies?.length > 0
  return hasOwnRules || Object.entries(STOCK_THRESHOLDS).some(changed)
}

function eventAt(session, seq) {
  return session.eventAt ? session.eventAt(seq) : session.events[seq]
}

function lastStepStart(session) {
  let seq = session.seq - 1
  while (seq > 0 && eventAt(session, seq).type !== 'step/start') seq -= 1
  return seq
}
