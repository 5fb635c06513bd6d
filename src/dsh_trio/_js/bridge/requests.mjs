// Fits each model request to its window, and has Python explain the ones that fail.
// The methods are specified in spec/requests.md.

import { Compactor } from './requests-compact.mjs'
import { Watch, watchFetch } from './requests-watch.mjs'
import { Windows } from './requests-window.mjs'

const OVERFLOW = 'CONTEXT_WINDOW_EXCEEDED'
// One for a request that we held back, one to learn the server's window, one for a miscount.
const MAX_RECOVERIES = 3

export function installRequests(ctx, peer) {
  const ask = (method, params, signal) => peer.request(`trio/request/${method}`, params, signal)
  const windows = new Windows(ctx, ask)
  const compactor = new Compactor(ctx, ask, windows)
  /** By session: the verdict on its agent's last request, if that failed. */
  const verdicts = new WeakMap()
  /** By agent: how often the request of its current step has overflowed. */
  const overflows = new WeakMap()

  async function* send(options, next) {
    const session = options.purpose ? undefined : ctx.sessions.get(options.sessionId)
    verdicts.delete(session)
    const fit = await windows.fit(options, session)
    if (!fit) return yield* next()
    const watch = new Watch(options.provider, fit)

    const explained = async (failure) => {
      const { route, output, unsent } = fit
      const prompt = fit.size()
      const fixed = unsent ? windows.fixedPart(options) : 0
      const facts = { ...failure, ...watch.facts(), route, prompt, fixed, output, unsent }
      const verdict = await ask('failed', facts, options.signal).catch(() => undefined)
      if (!verdict) return { type: 'finish', reason: { kind: 'error', failure } }
      if (verdict.code === OVERFLOW && !unsent) windows.refusedBy(route)
      if (session) verdicts.set(session, { ...verdict, ...fit })
      const said = { ...failure, message: verdict.message, code: verdict.retryAs ?? verdict.code }
      if (verdict.waitMs) said.providerRetryAfterMs = verdict.waitMs
      return { type: 'finish', reason: { kind: 'error', failure: said } }
    }

    if (fit.unsent) return yield await explained({ code: OVERFLOW, message: 'no room to reply' })
    for await (const chunk of watch.over(next)) {
      const failed = chunk.type === 'finish' && chunk.reason.kind === 'error'
      yield failed ? await explained(chunk.reason.failure) : chunk
    }
  }

  async function recover({ agent, turn, step, failure, signal }, next) {
    const verdict = verdicts.get(agent.session)
    if (verdict?.retryAs) return (await next()) ?? fail({ ...failure, code: verdict.code })
    if (verdict?.code !== OVERFLOW) return next()

    const at = `${turn}/${step}`
    const count = overflows.get(agent)?.at === at ? overflows.get(agent).count + 1 : 1
    overflows.set(agent, { at, count })
    if (count > MAX_RECOVERIES) return undefined
    const trigger = verdict.unsent ? 'unsent' : 'refused'
    try {
      for (const remedy of verdict.recovery) {
        if (
          remedy === 'resend' ||
          (await compactor.makeRoom(agent, verdict.route, trigger, signal))
        ) {
          return { kind: 'retry' }
        }
      }
    } catch (error) {
      signal.throwIfAborted()
      const message = `${failure.message}. Compacting the session failed: ${error.message}`
      return fail({ message, code: error.failure?.code ?? OVERFLOW })
    }
  }

  async function fail({ message, code, ...facts }) {
    const { LlmError } = await ctx.loader.import('@deepseek-ai/dsh-llm')
    throw new LlmError(message, code, facts)
  }

  watchFetch(ctx)
  ctx.on('llm/stream', send, { global: true })
  ctx.on('agent/request-error', recover, { prepend: true })
}
