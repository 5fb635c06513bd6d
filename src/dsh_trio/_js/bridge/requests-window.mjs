// Measures a request against its model's window, and sets the output limit to what is left.

import { currentWatch } from './requests-watch.mjs'
import { original } from './services.mjs'

const CHARS_PER_TOKEN = 4 // as the runtime's meter counts
// No script is denser than this, against that count. Usage beyond it is a gateway's mistake.
const MAX_DENSITY = 6

export const roughTokens = (value) =>
  value ? Math.ceil(JSON.stringify(value).length / CHARS_PER_TOKEN) : 0

/** A session's list of tools is frozen, and is measured several times in each step. */
const toolTokens = new WeakMap()

function tokensOfTools(tools) {
  if (tools && !toolTokens.has(tools)) toolTokens.set(tools, roughTokens(tools))
  return toolTokens.get(tools) ?? 0
}

export class Windows {
  #ctx
  #ask
  /** Python's answers, by route, so that only a route's first request waits for one. */
  #limits = new Map()
  #refusers = new Set()
  #patched = new WeakSet()

  constructor(ctx, ask) {
    this.#ctx = ctx
    this.#ask = ask
  }

  /** A model as Python wants it described, or undefined if the runtime does not know it. */
  async route({ provider, model, maxTokens }) {
    const info = await this.#ctx.llm.resolveModelInfo(provider, model).catch(() => undefined)
    const window = info?.context?.contextWindow
    if (!window) return undefined
    maxTokens ??=
      info.defaultMaxTokens ?? this.#library(provider)?.getModel(provider, model).maxTokens
    return { provider, model, window, maxTokens }
  }

  limits(route) {
    const key = JSON.stringify(route)
    if (!this.#limits.has(key)) {
      const asking = this.#ask('limits', { route }).catch(() => void this.#limits.delete(key))
      this.#limits.set(key, asking)
    }
    return this.#limits.get(key)
  }

  /** Note that a server refused a request as too large, from which Python has learnt. */
  refusedBy({ provider }) {
    this.#refusers.add(provider)
    this.#limits.clear()
  }

  /** The request's `size()`, which costs time, and its output limit, or that it must stay `unsent`. */
  async fit(options, session) {
    const route = await this.route(options)
    if (!route) return undefined
    const size = () => this.measure(session)?.prompt ?? roughSize(options)
    const library = this.#library(route.provider)
    // Only a third-party route's window is declared. Elsewhere the server is the first to judge.
    const limits = (library || this.#refusers.has(route.provider)) && (await this.limits(route))
    if (!limits) return { route, size, output: route.maxTokens }

    const prompt = size()
    if (library) this.#replaceLibraryClamp(library)
    else this.#clampOtherAdapters()
    // A summary's request has been fitted already.
    const isSummary = options.purpose === 'compaction'
    const left = Math.min(limits.usable - prompt, limits.mostOutput)
    const room = isSummary ? route.maxTokens : left
    const output = Math.min(room, route.maxTokens ?? room)
    return { route, size: () => prompt, room, output, unsent: room < limits.leastOutput }
  }

  /**
   * The tokens in a session's next request, and their `density`: how many the server has counted
   * for each that the meter guessed. The meter alone would miss how much a compaction has freed.
   */
  measure(session) {
    const measured = session && this.#ctx.get('tokenMeter')?.measure(session)
    if (!measured) return undefined
    const { baseline, surfaceTokens, surfaceDeltaTokens: growth, totalTokens, nodes } = measured
    const { system, tools } = session.requestHeader() ?? {}
    if (baseline.kind !== 'usage') {
      return { prompt: totalTokens, density: 1, nodes, envelope: totalTokens - surfaceTokens }
    }
    const envelope = roughTokens(system) + tokensOfTools(tools)
    const guessed = envelope + surfaceTokens - growth
    const density = Math.min(baseline.tokens / guessed, MAX_DENSITY)
    const prompt = Math.ceil(density * (guessed + Math.min(growth, 0))) + Math.max(growth, 0)
    return { prompt, density, nodes, envelope }
  }

  /** The tokens of a request that no compaction can remove. */
  fixedPart({ system, tools, messages }) {
    return roughSize({ system, tools, messages: messages.filter(({ role }) => role === 'system') })
  }

  /** The client library behind a third-party route. */
  #library(provider) {
    const models = original(this.#ctx.llm).adapters?.get(provider)?.adapter.current?.().models
    return models?.streamSimple ? models : undefined
  }

  /** The library keeps 4,096 tokens of any window free, even if that leaves the reply one. */
  #replaceLibraryClamp(library) {
    this.#patch(library, 'streamSimple', ({ room, output }, model, context, options) => [
      { ...model, contextWindow: Infinity, maxTokens: Math.min(model.maxTokens, room) },
      context,
      { ...options, maxTokens: output },
    ])
  }

  /** The request is frozen by now, and this is the last stop before its adapter. */
  #clampOtherAdapters() {
    this.#patch(original(this.#ctx.llm), 'forAdapter', ({ output }, options, adapter) => [
      { ...options, maxTokens: output },
      adapter,
    ])
  }

  /** Have `rewrite` change a method's arguments, during each request that we have fitted. */
  #patch(target, name, rewrite) {
    if (this.#patched.has(target)) return
    this.#patched.add(target)
    const stock = target[name]
    target[name] = function (...args) {
      const fit = currentWatch()?.fit
      return stock.apply(this, fit?.room ? rewrite(fit, ...args) : args)
    }
  }
}

function roughSize({ system, tools, messages }) {
  return roughTokens([system, tools, messages.map(({ content }) => content)])
}
