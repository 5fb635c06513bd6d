// Checks a run's options, and puts them in force as each turn starts.

import { invalid, unsupported } from './errors.mjs'
import { Permissions } from './permissions.mjs'
import { Prompts } from './prompts.mjs'
import { plain, wrap } from './services.mjs'

const ROUTE = ['provider', 'model', 'reasoningEffort', 'maxTokens']
const PROMISE_OF_HOOK = { step: 'budget' }

export class Options {
  #ctx
  #server
  #missing

  constructor(ctx, server, turns, offer, missing) {
    this.#ctx = ctx
    this.#server = server
    this.#missing = missing
    this.offer = offer
    this.permissions = new Permissions(ctx, turns)
    const prompts = new Prompts(ctx, turns)

    // Assembling the prompt is the first thing that a step does with its messages.
    wrap(plain(ctx, 'systemPrompt'), 'assemble', async (assemble, context) => {
      if (!context?.agent) return assemble(context)
      const member = turns.of(context.agent)
      if (member.isTurnStarting) {
        member.isTurnStarting = false
        await this.#apply(member)
      }
      return prompts.shape(member, await assemble(context))
    })
    const route = async ({ agent }, next) => {
      const { hasOwnRoute, run } = turns.of(agent)
      return hasOwnRoute ? next() : withRoute(await next(), run.route)
    }
    ctx.on('agent/request', route, { prepend: true })
  }

  /** Check a run as the client sent it, and add its whole `route` and whether that takes `images`. */
  async complete(run) {
    run.tools ??= []
    run.hooks ??= []
    this.#refuseWhatIsMissing(run)
    this.offer.check(run)
    this.permissions.check(run)
    run.route = routeOf(this.#server, run)
    try {
      await this.#ctx.llm.resolveCallConfig(run.route)
    } catch (error) {
      throw invalid(error.message)
    }
    run.images = await takesImages(this.#ctx, run.route.provider, run.route.model)
    return run
  }

  #refuseWhatIsMissing(run) {
    const needed = run.hooks.map((hook) => PROMISE_OF_HOOK[hook] ?? hook)
    if (run.builtinTools) needed.push('builtin_tools')
    if (run.systemPrompt != null) needed.push('system_prompt')
    // With nothing to approve, an approval hook is never called, and no promise is broken.
    const lacking = needed.find((name) => name !== 'approve' && this.#missing.includes(name))
    if (lacking) throw unsupported(`this runtime lacks what ${lacking} needs`)
  }

  async #apply(member) {
    // The persona names the model from here, and subagents copy it.
    if (!member.hasOwnRoute)
      member.agent.options = withRoute(member.agent.options, member.run.route)
    this.permissions.apply(member, member.run)
    await this.offer.apply(member)
  }
}

/** The route of a run. What it leaves out is as `initialize` set it, and what it leaves empty is unset. */
export function routeOf(server, run = {}) {
  const fields = ROUTE.map((field) => [field, run[field] ?? server[field]])
  return Object.fromEntries(fields.filter(([, value]) => value))
}

export async function takesImages(ctx, provider, model) {
  return seesImages(ctx, await ctx.llm.resolveModelInfo(provider, model).catch(() => undefined))
}

export function seesImages(ctx, info) {
  return Boolean(ctx.get('attachments')) && (info?.inputModalities?.includes('image') ?? true)
}

function withRoute(config, route) {
  const others = Object.entries(config).filter(([field]) => !ROUTE.includes(field))
  return { ...Object.fromEntries(others), ...route }
}
