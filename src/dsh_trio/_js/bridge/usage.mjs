// Reports every model request with its tokens, however it ends.
// The runtime's adapters give usage only for a whole reply, so the body is watched as well.

import { AsyncLocalStorage } from 'node:async_hooks'
import { eventOn, watchLines } from '../plugins/lines.mjs'

const HAS_USAGE = /"usage"\s*:\s*\{/
const HAS_COUNT = /_tokens"\s*:\s*"?[1-9]/

/** Call this before anything else wraps `fetch`, and the function that it returns afterwards. */
export function watchUsage(ctx, transport, turns) {
  const meters = new AsyncLocalStorage()
  const inner = globalThis.fetch
  globalThis.fetch = function fetch(...args) {
    const meter = meters.getStore()
    const pending = inner.apply(this, args)
    return meter ? pending.then((response) => meter.watch(response)) : pending
  }

  async function* metered(options, next) {
    const { sessionId, provider, model, signal } = options
    if (signal?.aborted) return yield* next()
    const run = turns.runOf(ctx.agents.get(sessionId)).id
    const meter = new Meter((usage, seconds) => {
      const event = { type: 'trio/request', data: { run, provider, model, usage, seconds } }
      transport.notify('trio/event', { sessionId, event })
    })
    signal?.addEventListener('abort', meter.close)
    let chunks
    try {
      chunks = meters.run(meter, next)[Symbol.asyncIterator]()
      // The request is sent on the way to the first chunk.
      let step = await meters.run(meter, () => chunks.next())
      for (; !step.done; step = await chunks.next()) {
        const chunk = step.value
        if (chunk.type === 'finish') meter.close()
        yield chunk.type === 'usage' ? { ...chunk, usage: meter.correct(chunk.usage) } : chunk
      }
    } finally {
      signal?.removeEventListener('abort', meter.close)
      meter.close()
      await chunks?.return?.()
    }
  }

  // Last in line, so that it also sees the replies that another listener refuses.
  const listener = (options, next) => (options.sessionId ? metered(options, next) : next())
  return () => ctx.on('llm/stream', listener, { global: true })
}

class Meter {
  #report
  #started = performance.now()
  #usage
  /** The first and the latest line with counts. */
  #lines = []
  #rest = () => ''

  constructor(report) {
    this.#report = report
  }

  /** The adapter's counts, with those that it has missed, or has let a later zero replace. */
  correct(reported = {}) {
    const own = Object.fromEntries(Object.entries(reported).map(([name, n]) => [name, count(n)]))
    const frames = [...this.#lines, this.#rest()].filter(Boolean).map(rawUsage).filter(Boolean)
    const raw = Object.assign({}, ...frames)
    const input = inputIn(raw)
    const usage = { ...own }
    // In OpenAI's dialects one count may include another, so they are taken all or not at all.
    const areApart = !(raw.prompt_tokens || detailsIn(raw))
    // An early estimate may have turned out to be all in the cache.
    const hasCacheGrown =
      count(raw.cache_read_input_tokens) > count(frames[0]?.cache_read_input_tokens)
    if (!inputOf(own) || (areApart && !hasCacheGrown)) {
      for (const [name, tokens] of Object.entries(input)) usage[name] ||= tokens
    }
    // Some servers bill the model's thinking, and count it only in the total.
    const known = Math.max(inputOf(usage), inputOf(input))
    const rest = known && count(frames.at(-1)?.total_tokens) - known
    const output = count(raw.output_tokens ?? raw.completion_tokens)
    usage.outputTokens = Math.max(own.outputTokens ?? 0, output, rest)
    if ('totalTokens' in own) usage.totalTokens = inputOf(usage) + usage.outputTokens
    this.#usage = usage
    return usage
  }

  close = () => {
    this.#report?.(this.correct(this.#usage), (performance.now() - this.#started) / 1000)
    this.#report = undefined
  }

  watch(response) {
    if (response.status !== 200 || !response.body) return response
    const { watched, rest } = watchLines(response, (line) => {
      if (!HAS_USAGE.test(line) || !HAS_COUNT.test(line)) return
      this.#lines[Math.min(this.#lines.length, 1)] = line
    })
    this.#rest = rest
    return watched
  }
}

/** The input in the runtime's shape, which leaves out what the cache served. */
function inputIn(raw) {
  const cached = count(detailsIn(raw)?.cached_tokens ?? raw.prompt_cache_hit_tokens)
  const input = { inputTokens: count(count(raw.input_tokens ?? raw.prompt_tokens) - cached) }
  const [read, written] = [raw.cache_read_input_tokens ?? cached, raw.cache_creation_input_tokens]
  if (count(read)) input.cacheReadTokens = count(read)
  if (count(written)) input.cacheWriteTokens = count(written)
  return input
}

const detailsIn = (raw) => raw.prompt_tokens_details ?? raw.input_tokens_details

/** The usage on a line, without its zeros. */
function rawUsage(line) {
  const event = eventOn(line)
  const usage = event?.usage ?? event?.message?.usage ?? event?.response?.usage
  return usage && Object.fromEntries(Object.entries(usage).filter(([, value]) => value))
}

function inputOf({ inputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0 }) {
  return inputTokens + cacheReadTokens + cacheWriteTokens
}

function count(value) {
  const number = Number(value)
  return Number.isSafeInteger(number) && number > 0 ? number : 0
}
